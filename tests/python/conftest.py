import os
from pathlib import Path

import hypothesis
import pytest

from backends import Backend, backend_named
from onchip import _devices

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")

# Each test chooses these for itself.
for variable in "SIMULATOR", "GRID", "L1":
    os.environ.pop(f"ONCHIP_TENSTORRENT_{variable}", None)


@pytest.fixture(scope="session")
def gpu():
    try:
        return Backend(_devices.name_of(_devices.resolve("cuda")), uses_torch=True)
    except RuntimeError as error:
        pytest.skip(f"the CUDA back end was not run: {error}")


@pytest.fixture(params=["numpy", "torch", "cuda"])
def backend(request):
    return backend_named(request)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """For tests of PyTorch alone."""
    return request.getfixturevalue("gpu").device if request.param == "cuda" else "cpu"


@pytest.fixture(params=["float16", "bfloat16"])
def dtype(request):
    return request.param


def _folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return _folder_from("ONCHIP_TEST_DATA")


@pytest.fixture(scope="session")
def produced():
    """Made now, with the network, unless it exists."""
    from produce import produce

    if not (folder := _folder_from("ONCHIP_TEST_PRODUCED")).exists():
        produce(folder)
    return folder


@pytest.fixture(scope="session")
def real_model():
    """From the hub, where the producers' tests, which use it too, are switched on."""
    from produce import MODEL

    _folder_from("ONCHIP_TEST_PRODUCED")
    return MODEL


@pytest.fixture(scope="session")
def build_dir():
    return _folder_from("ONCHIP_BUILD_DIR")


@pytest.fixture(scope="session")
def child_environment():
    """For a Python that imports the same onchip."""
    return {**os.environ, "PYTHONPATH": str(Path(_devices.__file__).parents[1])}
