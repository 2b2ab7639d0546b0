"""Which tensors of a safetensors checkpoint form quantized layers, checked against the config."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Iterator

from onchip import _core, _formats
from onchip._arrays import Array
from onchip._checkpoint.config import Config, Scheme
from onchip._checkpoint.entries import Entry

Parts = dict[str, Entry]  # the tensors of one module, by the rest of their names

# For each method, its name, the tensors that a layer needs, and those that it may have.
_METHODS = {
    "gptq": ("GPTQ", ["qweight", "qzeros", "scales"], ["g_idx"]),
    "awq": ("AWQ", ["qweight", "qzeros", "scales"], []),
    "compressed-tensors": (
        "compressed-tensors",
        ["weight_packed", "weight_scale", "weight_shape"],
        ["weight_zero_point", "weight_g_idx"],
    ),
}
# AWQ gives some activation functions `scales` too.
_MARKS = {part for _, needed, extra in _METHODS.values() for part in needed + extra} - {"scales"}

_OTHER_FORMATS = [
    ("bitsandbytes", {"weight.absmax"}),
    ("bitsandbytes", {"SCB"}),
    ("EXL2", {"q_weight"}),
    ("EXL3", {"trellis"}),
    ("Marlin", {"B", "s"}),
    ("Marlin", {"scale_packed"}),
    ("MLX", {"scales", "biases"}),
    ("NVFP4", {"weight_global_scale"}),
    ("NVFP4", {"weight_scale_2"}),
]
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def group_layers(tensors: Iterable[Entry], config: Config) -> Iterator[Entry]:
    """Each quantized layer becomes one entry, named as its dense weight would be."""
    modules: dict[str, Parts] = {}
    for tensor in tensors:
        module, found, rest = tensor.name.partition(".weight.")
        module, _, part = (module, "", f"weight.{rest}") if found else tensor.name.rpartition(".")
        modules.setdefault(module, {})[part] = tensor
    for module, parts in modules.items():
        if not (_other_format(parts) or _is_quantized(parts)):
            yield from parts.values()
            continue
        bias = parts.pop("bias", None)
        yield _layer(module, parts, bias, config)
        if bias is not None:
            yield bias


def _is_quantized(parts: Parts) -> bool:
    return (
        not _MARKS.isdisjoint(parts)
        or ("scales" in parts and len(parts["scales"].shape) == 2)
        or ("weight" in parts and parts["weight"].format not in _FLOATS)
    )


def _other_format(parts: Parts) -> str | None:
    if any(part.endswith("_blocks") and each.format == "uint8" for part, each in parts.items()):
        return "MXFP4"
    if parts.keys() == {"qweight", "scales"}:
        codes, scales = parts["qweight"].shape, parts["scales"].shape
        if len(scales) == 2 and codes[1:] == (2 * scales[1],):
            return "Marlin"
    return next((name for name, marks in _OTHER_FORMATS if marks <= parts.keys()), None)


def _layer(module: str, parts: Parts, bias: Entry | None, config: Config) -> Entry:
    other = _other_format(parts)
    layer = functools.partial(
        Entry,
        name=f"{module}.weight",
        file=next(iter(parts.values())).file,
        nbytes=sum(part.nbytes for part in parts.values()),
        quantized=True,
    )
    if other is not None:
        return layer(
            format=other, refusal=f"it is in the {other} format, which onchip does not run"
        )
    try:
        scheme = config.scheme_of(module)
        _check_parts(module, parts, scheme)
    except ValueError as error:
        return layer(format=config.method or "unknown", refusal=str(error))
    name = _METHODS[scheme.method][0] + " v2" * (scheme.version == 2)
    read = functools.partial(_read, parts, bias, scheme)
    return layer(format=name, read=read, scheme=scheme, parts=parts)


def _check_parts(module: str, parts: Parts, scheme: Scheme) -> None:
    name, needed, optional = _METHODS[scheme.method]
    if scheme.act_order and scheme.group_size != -1:
        needed = [*needed, optional[-1]]
    if scheme.method == "compressed-tensors" and not scheme.symmetric:
        needed = [*needed, "weight_zero_point"]
    for part in needed:
        if part not in parts:
            raise ValueError(f"{module}.{part} is missing, which this {name} layer needs")
    for part in parts:
        if part not in needed + optional:
            raise ValueError(f"{module}.{part} does not belong to a {name} layer")


def _read(parts: Parts, bias: Entry | None, scheme: Scheme) -> _core.Plain:
    tensors = {part: each.load() for part, each in parts.items()}
    plain = convert(tensors, scheme, next(iter(parts.values())).file)
    form = plain.form()
    if scheme.group_size is not None:
        indexed = any(part.endswith("g_idx") for part in parts)
        check_groups(form.k, form.num_groups, scheme.group_size, indexed)
    if bias is not None and (bias.shape != (form.n,) or bias.format not in _FLOATS):
        raise ValueError(f"its bias is {bias.format} {list(bias.shape)}, but N is {form.n}")
    return plain


def convert(tensors: dict[str, Array], scheme: Scheme, source: object) -> _core.Plain:
    """`source` names the checkpoint in a warning."""
    if scheme.method == "gptq":
        plain = _formats.from_gptq(**tensors, group_size=scheme.group_size, version=scheme.version)
    elif scheme.method == "awq":
        plain = _formats.from_awq(**tensors, group_size=scheme.group_size)
    else:
        plain = _formats.from_compressed_tensors(**tensors, group_size=scheme.group_size)

    if scheme.symmetric and plain.form().zero_points:
        raise ValueError(
            plain.warning or "the config says that it is symmetric, but its zero points are not"
        )
    if plain.warning is not None and not scheme.trusted_zeros:
        # The same words for every layer, so that Python shows them once.
        warnings.warn(
            f"{source}: some zero points look damaged, as AutoGPTQ leaves them when "
            "one is 0, or written for another checkpoint_format; `onchip inspect` lists the layers",
            stacklevel=1,
        )
    return plain


def count_groups(k: int, group_size: int) -> int:
    return 1 if group_size == -1 else -(-k // group_size)


def check_groups(k: int, num_groups: int, group_size: int, indexed: bool) -> None:
    """What a single layer may be, but a checkpoint with this group size is not."""
    needed = count_groups(k, group_size)
    if num_groups != needed:
        raise ValueError(
            f"it has {num_groups} groups, but K = {k} with the config's group_size "
            f"{group_size} needs {needed}"
        )
    # A wrong size can fit too, with a short last group.
    whole, rest = divmod(k, max(needed, 1))
    if not indexed and needed > 1 and not rest and whole.bit_count() == 1 and whole != group_size:
        raise ValueError(
            f"the config's group_size is {group_size}, but its shapes are those of {whole}"
        )
