"""The `onchip` command."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from rich.console import Console

import onchip
from onchip import _check, _generate, _inspect, bench


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="onchip", description=onchip.__doc__)
    parser.add_argument("--version", action="version", version=f"onchip {onchip.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="compare every operation with the fp64 reference")
    check.add_argument(
        "--device", help="cpu, cuda, cuda:N or tenstorrent (default: all that can be used)"
    )
    inspect = commands.add_parser("inspect", help="list a checkpoint's layers and whether they run")
    generate = commands.add_parser("generate", help="answer a prompt with a Llama-family model")
    for command in inspect, generate:
        command.add_argument("model", help="a folder, a file, a hub name, or OWNER/NAME/FILE.gguf")
        command.add_argument("--revision", help="a branch, tag or commit on the hub")
    _generate.add_arguments(generate)
    bench.add_suites(commands.add_parser("bench", help="time operations beside their peers"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # A pipe has no width, and rich would cut the tables to 80 columns.
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    try:
        if args.command == "check":
            return 0 if _check.run(console, args.device) else 1
        if args.command == "inspect":
            return 0 if _inspect.run(console, args.model, args.revision) else 1
        if args.command == "generate":
            _generate.run(args)
        else:
            bench.run(console, args)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would flush, and complain, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"onchip: {error}", file=sys.stderr)
        return 1
    return 0
