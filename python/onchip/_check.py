"""`onchip check`: what this machine has, and every operation against the reference."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table

import onchip
from onchip import _core, _devices, _samples
from onchip._samples import Layer, LayerSpec

_DTYPES = {"cpu": ("float16", "float32"), "cuda": ("float16", "bfloat16")}

_LINEAR_CASES = (
    (1, LayerSpec(2048, 1024)),
    (16, LayerSpec(1024, 2304, 32, zero_points=True)),
    (2, LayerSpec(1024, 512, zero_points=True, act_order=True)),
    (9, LayerSpec(1024, 512, 64, act_order=True)),
    (40, LayerSpec(1000, 300, -1)),
)


def run(console: Console, device: str | None) -> bool:
    """Whether all is well on `device`, or on every device that onchip can use."""
    console.print(f"onchip {onchip.__version__}")
    devices = []
    for name in ["cpu", "cuda"] if device is None else [device]:
        try:
            index = _devices.resolve(name)
        except RuntimeError as reason:
            if device is not None:
                raise
            console.print(f"{name}: skipped: {reason}")
            continue
        devices.append(_devices.name_of(index))
        console.print(f"{devices[-1]}: {_core.device_name(index)}")

    table = Table("device", "dtype", "M", "K x N", "error", "bound", "", title="linear", box=None)
    verdicts = []
    for m, spec in _LINEAR_CASES:
        layer = Layer(spec)
        for name in devices:
            for dtype in _DTYPES[name.partition(":")[0]]:
                x = _samples.activations((m, spec.k), dtype, name)
                bias = _samples.activations((spec.n,), dtype, name)
                y = onchip.linear(x, layer.weight.to(name), bias)
                error = _samples.relative_error(y, onchip.reference.linear(x, layer.weight, bias))
                bound = _samples.tolerance(y)
                verdicts.append("ok" if error <= bound else "FAILED")
                figures = f"{error:.1e}", f"{bound:.0e}"
                table.add_row(name, dtype, str(m), str(spec), *figures, verdicts[-1])
    console.print(table)
    console.print(f"{verdicts.count('ok')} of {len(verdicts)} checks are within their bound")
    return "FAILED" not in verdicts
