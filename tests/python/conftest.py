import dataclasses
import os
from pathlib import Path

import hypothesis
import ml_dtypes
import numpy as np
import pytest
import torch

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


@dataclasses.dataclass
class Backend:
    """Makes the arrays of one library on one device."""

    device: str
    uses_torch: bool

    def array(self, values, dtype="float16"):
        if self.uses_torch:
            return torch.tensor(np.array(values, np.float64)).to(self.device, getattr(torch, dtype))
        return np.array(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    def random(self, *shape, dtype="float16", seed=1):
        return self.array(np.random.default_rng(seed).standard_normal(shape), dtype)

    def poisoned(self, *shape, dtype="float16"):
        return self.array(np.full(shape, np.nan), dtype)


@pytest.fixture(scope="session")
def gpu():
    try:
        return Backend(_devices.name_of(_devices.resolve("cuda")), uses_torch=True)
    except RuntimeError as error:
        pytest.skip(f"the CUDA back end was not run: {error}")


@pytest.fixture(params=["numpy", "torch", "cuda"])
def backend(request):
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    return Backend("cpu", uses_torch=request.param == "torch")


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
def build_dir():
    return _folder_from("ONCHIP_BUILD_DIR")


@pytest.fixture(scope="session")
def child_environment():
    """For a Python that imports the same onchip."""
    return {**os.environ, "PYTHONPATH": str(Path(_devices.__file__).parents[1])}
