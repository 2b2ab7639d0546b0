"""`onchip bench`: each suite checks its results, times them and reports."""

from __future__ import annotations

import argparse
import importlib.util
import json
from pathlib import Path
from types import ModuleType

from rich.console import Console

import onchip
from onchip import _core, _devices
from onchip.bench import (
    attention,
    decode,
    linear,
    probs,
    scaling,
    shapes,
    softmax,
    splitk,
    sram,
    tenstorrent,
)

_SUITES = {
    "linear": linear,
    "splitk": splitk,
    "softmax": softmax,
    "probs": probs,
    "sram": sram,
    "attention": attention,
    "decode": decode,
    "scaling": scaling,
}


def add_suites(parser: argparse.ArgumentParser) -> None:
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in _SUITES.items():
        command = suites.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        add = command.add_argument
        devices = "cpu, cuda, cuda:N or tenstorrent" if suite is sram else "cpu, cuda or cuda:N"
        add("--device", help=f"{devices} (default: the GPU if it can run the suite)")
        if suite is not decode:
            add("--shape", type=shapes.parse, nargs="+", action="extend", metavar="KxN")
        add("--dtype", choices=["float16", "bfloat16", "float32"])
        add("--json", type=Path, metavar="FILE", help="write the figures there too")
        add("--plot", type=Path, metavar="FILE", help="draw them there (needs matplotlib)")
        if suite in (linear, splitk, scaling):
            add("--m", type=shapes.positive, nargs="+", action="extend", help="numbers of tokens")
        suite.add_arguments(command)


def run(console: Console, args: argparse.Namespace) -> None:
    _check_outputs(args)
    if args.device == "tenstorrent":
        suite: ModuleType = tenstorrent
        device, hardware = args.device, "planned, not timed"
        args.dtype = args.dtype or "bfloat16"
    else:
        suite = _SUITES[args.suite]
        args.dtype = args.dtype or "float16"
        needs_cpu = args.dtype == "float32" and suite is not softmax
        index = _devices.resolve(args.device or ("cpu" if needs_cpu else _devices.best()))
        device, hardware = _devices.name_of(index), _core.device_name(index)
    console.print(f"onchip {onchip.__version__} on {device} ({hardware}), {args.dtype}")

    rows = suite.measure(console, args, device)
    if args.json is not None:
        head = {"suite": args.suite, "version": onchip.__version__, "hardware": hardware}
        args.json.write_text(json.dumps({**head, "dtype": args.dtype, "rows": rows}, indent=1))
    if args.plot is not None:
        figure = suite.plot(rows)
        figure.suptitle(f"onchip bench {args.suite}: {hardware}, {args.dtype}")
        figure.savefig(args.plot)


def _check_outputs(args: argparse.Namespace) -> None:
    """Fails now, not after minutes of measuring."""
    for path in filter(None, (args.json, args.plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: name a file in a folder that exists")
    if args.plot is None:
        return
    if args.plot.suffix.lower() not in (".pdf", ".png", ".svg"):
        raise ValueError(f"--plot is {args.plot}; name a .png, .svg or .pdf file")
    if importlib.util.find_spec("matplotlib") is None:
        raise RuntimeError("--plot needs matplotlib: pip install 'onchip[plot]'")
