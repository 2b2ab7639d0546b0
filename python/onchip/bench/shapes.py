"""The linear layers of real models, as (K, N)."""

from __future__ import annotations

import argparse
import re

Shape = tuple[int, int]

# The fused qkv, the attention output, the fused gate and up, and the down projection.
MODELS: dict[str, tuple[Shape, ...]] = {
    "SmolLM2-135M": ((576, 960), (576, 576), (576, 3072), (1536, 576)),
    "Qwen2.5-0.5B": ((896, 1152), (896, 896), (896, 9728), (4864, 896)),
    "Gemma-3-1B": ((1152, 1536), (1024, 1152), (1152, 13824), (6912, 1152)),
    "Llama-3.2-1B": ((2048, 3072), (2048, 2048), (2048, 16384), (8192, 2048)),
    "Phi-3-mini": ((3072, 9216), (3072, 3072), (3072, 16384), (8192, 3072)),
    "Qwen3-4B": ((2560, 6144), (4096, 2560), (2560, 19456), (9728, 2560)),
    "Qwen2.5-7B": ((3584, 4608), (3584, 3584), (3584, 37888), (18944, 3584)),
    "Llama-3-8B": ((4096, 6144), (4096, 4096), (4096, 28672), (14336, 4096)),
    "Gemma-2-9B": ((3584, 8192), (4096, 3584), (3584, 28672), (14336, 3584)),
    "Qwen3-32B": ((5120, 10240), (8192, 5120), (5120, 51200), (25600, 5120)),
    "Llama-3-70B": ((8192, 10240), (8192, 8192), (8192, 57344), (28672, 8192)),
    "Qwen2.5-72B": ((8192, 10240), (8192, 8192), (8192, 59136), (29568, 8192)),
}


def parse(text: str) -> Shape:
    match = re.fullmatch(r"([1-9]\d*)[xX\u00d7]([1-9]\d*)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no shape; write K and N as in 4096x6144")
    return positive(match[1]), positive(match[2])


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 2**24:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from 1 to {2**24}")
    return int(text)
