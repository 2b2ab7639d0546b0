#!/usr/bin/env python3
"""onchip-wolfpine-bridge ADDRESS CHIP: serves Metalium 0.59's simulator socket from wolfpine."""

import importlib
import sys
from typing import Any


def ignore_empty_exclusions(noc: Any) -> None:
    """Metalium 0.59 zeroes a register of each write, NOC_BRCST_EXCLUDE, that wolfpine lacks."""
    write = noc.write

    def filtered(self: Any, address: int, value: bytes, size: int | None = None) -> Any:
        if address % 0x800 != 0x2C or any(value):
            return write(self, address, value, size)

    noc.write = filtered


def main(address: str, chip: str) -> int:
    try:
        pynng = importlib.import_module("pynng")
        simulator = importlib.import_module(f"framework.sim.{chip}.__main__")
    except ImportError as error:
        sys.exit(f"{error}; run {sys.executable} -m pip install wolfpine")
    # wolfpine dials, as later releases of Metalium expect; this one waits for a listener.
    pair = pynng.Pair1
    pynng.Pair1 = lambda dial: pair(listen=dial, recv_max_size=0)
    if chip == "blackhole":
        ignore_empty_exclusions(importlib.import_module("framework.network.tt_noc").NUI)
    return simulator.main(["--addr", address])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
