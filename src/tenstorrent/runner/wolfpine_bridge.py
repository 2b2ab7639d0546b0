#!/usr/bin/env python3
"""onchip-wolfpine-bridge ADDRESS CHIP: serves Metalium 0.59's simulator socket from wolfpine."""

import importlib
import sys


def main(address: str, chip: str) -> int:
    try:
        pynng = importlib.import_module("pynng")
        simulator = importlib.import_module(f"framework.sim.{chip}.__main__")
    except ImportError as error:
        sys.exit(f"{error}; run {sys.executable} -m pip install wolfpine")
    # wolfpine dials, as later releases of Metalium expect; this one waits for a listener.
    pair = pynng.Pair1
    pynng.Pair1 = lambda dial: pair(listen=dial, recv_max_size=0)
    return simulator.main(["--addr", address])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
