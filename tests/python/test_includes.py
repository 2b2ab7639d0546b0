"""The layers of docs/architecture.md, for C++. import-linter checks Python's."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "src"

# A folder may include its own files and those of the folders named here, which are below it.
BELOW = {
    "core": "",
    "formats": "core",
    "baselines": "core",
    "cpu": "core",
    "reference": "core",
    "tenstorrent": "core",
    "cuda/layout": "core",
    "cuda/plan": "core cuda/layout",
    "cuda/ptx": "cuda/layout",
    "cuda/runtime": "core cuda/layout cuda/plan",
    "cuda/device": "core cuda/layout cuda/plan cuda/ptx",
    "cuda": "core cuda/layout cuda/plan cuda/ptx cuda/runtime cuda/device",
    "ops": "core cpu cuda reference tenstorrent",
    "decoder": "core ops",
    "c_api": "core formats ops decoder",
    # The benchmarks ask for plans, past the C API.
    "binding": "core baselines cuda/plan cuda/runtime tenstorrent",
}


def layer_of(path):
    return max((name for name in BELOW if path.startswith(f"{name}/")), key=len, default=None)


def faults_of(path, text):
    layer = layer_of(path)
    for name in re.findall(r'#include ["<](?:\.\./)*(.*h)[">]', text):
        if layer_of(name) not in (None, layer, *BELOW[layer].split()):
            yield name
    if not layer.startswith("cuda") or layer in ("cuda/layout", "cuda/plan"):
        yield from re.findall(r"#include <(cuda.*)>", text)


def test_each_layer_includes_only_those_below_it():
    files = [path for path in SOURCES.rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh")]
    texts = {str(path.relative_to(SOURCES)): path.read_text() for path in files}
    assert {layer_of(path) for path in texts} == set(BELOW)
    assert [(path, name) for path, text in texts.items() for name in faults_of(path, text)] == []


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("core/a.h", '"ops/linear.h"'),
        ("cpu/a.h", '"reference/scores.h"'),
        ("cuda/device/a.cuh", '"cuda/linear/ring.cuh"'),
        ("cuda/plan/a.h", "<cuda_runtime.h>"),
    ],
)
def test_a_wrong_include_is_found(path, name):
    assert list(faults_of(path, f"#include {name}")) == [name[1:-1]]
