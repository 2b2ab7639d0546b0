"""The back ends that the shared tests run on."""

import dataclasses
import os
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import onchip
from layers import host

CHIPS = "wormhole", "blackhole"
# ttsim's chips, on one core and on all, and a card.
TENSTORRENT = [f"tenstorrent-{chip}{grid}" for chip in CHIPS for grid in ("-1x1", "")]
TENSTORRENT += ["tenstorrent-card"]


@dataclasses.dataclass
class Backend:
    """Makes the arrays of one library on one device."""

    device: str
    uses_torch: bool

    softmax = staticmethod(onchip.softmax)
    attention_probs = staticmethod(onchip.attention_probs)

    def nearest(self, dtype):
        """The type that stands in for `dtype` here."""
        return dtype

    def array(self, values, dtype="float16"):
        if self.uses_torch:
            return torch.tensor(np.array(values, np.float64)).to(self.device, getattr(torch, dtype))
        return np.array(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    def random(self, *shape, dtype="float16", seed=1):
        return self.array(np.random.default_rng(seed).standard_normal(shape), self.nearest(dtype))

    def poisoned(self, *shape, dtype="float16"):
        return self.array(np.full(shape, np.nan), dtype)


@dataclasses.dataclass
class Tenstorrent(Backend):
    """Host arrays, sent to one chip. Every result's row sums are checked on the way back."""

    device: str = "tenstorrent"
    uses_torch: bool = False
    simulator: str = ""
    grid: str = ""
    l1: str = ""

    def __post_init__(self):
        if not os.environ.get("ONCHIP_METALIUM"):
            pytest.skip("no Tenstorrent kernel was built or run: ONCHIP_METALIUM is not set")

    def nearest(self, dtype):
        return "bfloat16"

    def chosen(self):
        settings = {"SIMULATOR": self.simulator, "GRID": self.grid, "L1": self.l1}
        named = {f"ONCHIP_TENSTORRENT_{name}": value for name, value in settings.items()}
        return mock.patch.dict(os.environ, named)

    def softmax(self, x, dim=-1, **options):
        with self.chosen():
            return summing_to_one(onchip.softmax(x, dim, **options, device=self.device), dim)

    def attention_probs(self, q, k, **options):
        with self.chosen():
            return summing_to_one(onchip.attention_probs(q, k, **options, device=self.device), -1)

    def linear(self, x, w, *bias, **options):
        with self.chosen():
            return onchip.linear(x, w.to(self.device), *bias, **options)


def summing_to_one(y, dim):
    """Rows of zeros or NaN are left to the comparison with the exact result."""
    sums = host(y).sum(dim)
    assert (abs(sums[sums > 0] - 1) <= 0.01).all()
    return y


def tenstorrent(chip, grid=""):
    if chip == "card":
        if not Path("/dev/tenstorrent").exists():
            pytest.skip("no Tenstorrent kernel was run on a card: there is none")
        return Tenstorrent()
    variable = f"ONCHIP_TEST_TTSIM_{chip.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"no kernel was run on ttsim: {variable} does not name its libttsim.so")
    return Tenstorrent(simulator=f"{chip}:{os.environ[variable]}", grid=grid)


def backend_named(request):
    name, *details = request.param.split("-")
    if name == "cuda":
        return request.getfixturevalue("gpu")
    if name == "tenstorrent":
        return tenstorrent(*details)
    return Backend("cpu", uses_torch=name == "torch")
