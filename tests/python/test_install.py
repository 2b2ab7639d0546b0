"""The source archive, and the wheel and a git URL installed and run outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import onchip

ROOT = Path(__file__).parents[2]

WITH_TORCH = """
import torch, onchip
torch.manual_seed(0)
x, w = torch.randn(3, 256).bfloat16(), onchip.quantize(torch.randn(64, 256))
y = onchip.linear(x, w, out=torch.empty(3, 64))
torch.testing.assert_close(y, x.float() @ w.dequantize().T, rtol=1e-4, atol=1e-4)
assert "site-packages" in onchip.__file__
print(*torch.__version__.split(".")[:2])
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        uv("venv", "--seed", "--python", sys.executable, folder)

    def install(self, *arguments):
        uv("pip", "install", "--python", self.folder / "bin/python", *arguments)

    def run(self, program, *arguments):
        command = [self.folder / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True)


@pytest.fixture
def clean(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "lib")  # PyTorch takes gigabytes


@pytest.fixture(scope="module")
def wheel(build_dir):
    (path,) = (ROOT / "dist").glob("*.whl")
    return path


def test_the_wheel_runs_with_numpy_alone(wheel, clean):
    clean.install(wheel)
    assert "30 of 30 checks" in clean.run("onchip", "check")
    loaded = clean.run("python", "-c", "import onchip; print(open('/proc/self/maps').read())")
    assert all("site-packages" in line for line in loaded.splitlines() if "libhwy" in line)
    assert "Highway target" in clean.run("onchip", "check")
    assert wheel.stat().st_size < 30e6
    assert "microseconds" in clean.run("onchip", "bench", "linear", "--shape", "256x64")


def test_a_git_url_installs_without_a_cuda_toolkit_or_highway(build_dir, clean):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    options = "ONCHIP_CUDA=OFF", "CMAKE_DISABLE_FIND_PACKAGE_hwy=ON", "CMAKE_CXX_FLAGS_RELEASE=-O0"
    settings = [f"-Ccmake.define.{option}" for option in options]
    clean.run("pip", "install", f"git+{ROOT.as_uri()}", *settings)
    output = clean.run("onchip", "check")
    assert "30 of 30 checks" in output
    assert "put nvcc on PATH" in output
    assert "Highway target" not in output


def test_the_source_archive_has_all_that_the_build_reads(build_dir, tmp_path):
    command = [sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(command, check=True)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    files = (
        path for top in ("cmake", "include", "src", "python") for path in (ROOT / top).rglob("*.*")
    )
    needed = {str(path.relative_to(ROOT)) for path in files if path.suffix not in (".pyc", ".so")}
    assert needed | {"CMakeLists.txt", "tools/install-metalium"} <= names
    assert not [name for name in names if name.endswith((".so", ".o", ".whl"))]


@pytest.mark.timeout(1200)
def test_one_wheel_serves_two_versions_of_pytorch(wheel, clean, tmp_path):
    other = os.environ.get("ONCHIP_TEST_OTHER_TORCH")
    if not other:
        pytest.skip("ONCHIP_TEST_OTHER_TORCH is not set to a requirement such as torch==2.11.*")
    clean.install(wheel, other)
    target = tmp_path / "beside/site-packages"
    clean.install("--no-deps", "--target", target, wheel)
    ours = subprocess.check_output([sys.executable, "-c", WITH_TORCH], cwd=target, text=True)
    assert clean.run("python", "-c", WITH_TORCH) != ours


def test_the_extension_needs_neither_pytorch_nor_a_driver():
    listing = subprocess.check_output(["objdump", "-pTC", onchip._core.__file__], text=True)
    needs = [line for line in listing.splitlines() if "NEEDED" in line or "*UND*" in line]
    assert any("libc.so" in line for line in needs)
    assert not [line for line in needs if any(word in line for word in ("torch", "c10", "cuda"))]


def test_import_and_numpy_calls_leave_pytorch_alone(child_environment):
    source = (
        "import sys, numpy as np, onchip;"
        "onchip.linear(np.ones(8, 'f'), onchip.quantize(np.ones((8, 8))));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", source], env=child_environment, check=True)
