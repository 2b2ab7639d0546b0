"""`onchip generate`: the text goes to standard output, and all else to standard error."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator

from onchip._decoder import Decoder
from onchip._weight import GROUP_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt")
    add("--system", help="a system message")
    add("--raw", action="store_true", help="continue the prompt, with no chat template")
    add("--tokenizer", help="a folder or hub name with a tokenizer.json (default: the model's)")
    add("--max-new-tokens", type=int, default=256, metavar="N", help="default: 256")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--top-k", type=int, metavar="K")
    add("--top-p", type=float, metavar="P")
    add("--seed", type=int, help="default: a new one")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    add(
        "--dtype",
        choices=["float16", "bfloat16", "float32"],
        help="of activations and the cache; float32 is for the CPU only",
    )


def run(args: argparse.Namespace) -> None:
    from onchip._chat import Chat

    for name, text in ("the prompt", args.prompt), ("--system", args.system or ""):
        if any("\ud800" <= each <= "\udfff" for each in text):  # Python's form of such bytes
            raise ValueError(f"{name} has bytes that are not UTF-8; convert it")
    chat = Chat(args.tokenizer, None) if args.tokenizer else Chat(args.model, args.revision)
    raw = args.raw or chat.template is None
    if raw and args.system is not None:
        raise ValueError("--system needs a chat template; put its text in the prompt")
    if raw and not args.raw:
        _note("The model has no chat template, so it continues the prompt.")
    ids = chat.encode(args.prompt) if raw else chat.encode_turn(args.prompt, args.system)

    decoder = Decoder(args.model, device=args.device, dtype=args.dtype, revision=args.revision)
    if count := len(decoder.quantized_on_load):
        _note(f"Quantized {count} dense layers to 4 bits, by rounding in groups of {GROUP_SIZE}.")
    options = {"top_k": args.top_k, "top_p": args.top_p, "seed": args.seed}
    # A tuned model's config often names only the end token of the model that it came from.
    options["stop_tokens"] = [*decoder.stop_tokens, *chat.stop_tokens()]
    times = [time.perf_counter()]
    tokens = decoder.generate(ids, args.max_new_tokens, args.temperature, **options)
    for piece in chat.pieces(_timed(tokens, times), before=ids if raw else ()):
        print(piece, end="", flush=True)
    print(flush=True)
    if times[1:]:
        _note(f"{_speeds(len(ids), times)} on {decoder.device}, {decoder.dtype}")


def _timed(tokens: Iterator[int], times: list[float]) -> Iterator[int]:
    for token in tokens:
        times.append(time.perf_counter())
        yield token


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _speeds(prompt_tokens: int, times: list[float]) -> str:
    """The first new token comes with the prompt's time."""
    start, first, *later = times
    text = f"{prompt_tokens} prompt tokens at {prompt_tokens / (first - start):.1f} tokens/s"
    if not later:
        return f"{text}, 1 new token"
    return f"{text}, {len(later) + 1} new tokens at {len(later) / (later[-1] - first):.1f} tokens/s"
