"""The operations in plain fp64 on the CPU: slow, and the oracle for tests and `onchip check`."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from onchip import _core
from onchip._arrays import Array, on_host, view
from onchip._weight import Weight, check_weight

__all__ = ["linear"]


def linear(x: Array, w: Weight, bias: Array | None = None) -> npt.NDArray[np.float64]:
    """`onchip.linear` without rounding, for arguments on any device."""
    op = "linear"
    check_weight(op, "w", w)
    x, bias = on_host(x), on_host(bias)
    x_view = view(op, "x", x)
    exact = np.empty((*x.shape[:-1], w.shape[0]), np.float64)
    bias_view = None if bias is None else view(op, "bias", bias)
    _core.reference_linear(x_view, w._unpack(), bias_view, view(op, "out", exact))
    return exact
