"""The linear layer, softmax and attention's probabilities as custom ops."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

import onchip
from onchip._weight import Weight
from onchip.torch._library import SCORE_OPTIONS, causal_of, define, options_of

# The release of a saved program that names none.
_UNSTAMPED = "0.1.0"

# By address. Only these buffers are known to be settled; a copy that a framework made is not.
_weights: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()


def operands_of(weight: Weight) -> tuple[Tensor, str]:
    """The buffer and the descriptor. Each compiled call checks a text at once, a list by item."""
    buffer = weight._as_tensor()
    _weights[buffer.data_ptr()] = weight
    return buffer, " ".join(map(str, weight._packed.fields()))


def record_linear(
    x: Tensor, packed: Tensor, descriptor: str, bias: Tensor | None, *fusions: Any, **options: Any
) -> Any:
    """Calls onchip::linear with what `operands_of` gave."""
    fields, release = [int(field) for field in descriptor.split()], onchip.__version__
    return torch.ops.onchip.linear(x, packed, bias, fields, release, *fusions, **options)


def softmax(
    x: Tensor,
    dim: int = -1,
    *,
    scale: float = 1.0,
    mask: Tensor | None = None,
    causal: bool | str = False,
) -> Tensor:
    """`onchip.softmax` as a custom op."""
    result: Tensor = torch.ops.onchip.softmax(x, mask, dim, scale, str(causal))
    return result


def attention_probs(
    q: Tensor,
    k: Tensor,
    *,
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    """`onchip.attention_probs` as a custom op."""
    options = scale, str(causal), window, softcap
    result: Tensor = torch.ops.onchip.attention_probs(q, k, mask, *options)
    return result


def attention_key_scores(
    q: Tensor,
    k: Tensor,
    *,
    reduce: str = "sum",
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    """`onchip.attention_key_scores` as a custom op."""
    options = scale, str(causal), window, softcap
    result: Tensor = torch.ops.onchip.attention_key_scores(q, k, mask, reduce, *options)
    return result


def _linear(
    x: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    fields: list[int],
    release: str = _UNSTAMPED,
    *fusions: Any,
) -> Any:
    if release != onchip.__version__:
        raise RuntimeError(
            f"linear: this program holds weights packed by onchip {release}, but this is "
            f"{onchip.__version__}; export it again from its checkpoint or state_dict"
        )
    weight = _weights.get(packed.data_ptr()) or Weight._viewing(packed, fields)
    return onchip.linear(x, weight, bias, **_named(fusions))


def _new_product(
    x: Tensor, packed: Tensor, bias: Any, fields: list[int], release: str = "", *fusions: Any
) -> Tensor:
    options = _named(fusions)
    width = fields[0] if options.get("activation") is None else fields[0] // 2
    return x.new_empty((*x.shape[:-1], width), dtype=options.get("out_dtype"))


def _named(fusions: tuple[Any, ...]) -> dict[str, Any]:
    """The dispatcher leaves out the last arguments if they have their defaults."""
    names = "norm", "norm_eps", "activation", "residual", "out_dtype", "batch_invariant"
    return dict(zip(names, fusions, strict=False))


def _softmax(x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: str) -> Any:
    return onchip.softmax(x, dim, scale=scale, mask=mask, causal=causal_of(causal))


def _attention_probs(q: Tensor, k: Tensor, mask: Tensor | None, *options: Any) -> Any:
    return onchip.attention_probs(q, k, mask=mask, **options_of(*options))


def _key_scores(q: Tensor, k: Tensor, mask: Tensor | None, reduce: str, *options: Any) -> Any:
    return onchip.attention_key_scores(q, k, reduce=reduce, mask=mask, **options_of(*options))


define(
    f'linear(Tensor x, Tensor packed, Tensor? bias, int[] fields, str release="{_UNSTAMPED}", '
    "Tensor? norm=None, float norm_eps=1e-06, str? activation=None, Tensor? residual=None, "
    "ScalarType? out_dtype=None, bool batch_invariant=False)",
    _linear,
    _new_product,
)
define(
    "softmax(Tensor x, Tensor? mask, int dim, float scale, str causal)",
    _softmax,
    lambda x, *_: x.new_empty(x.shape),
)
define(
    f"attention_probs(Tensor q, Tensor k, Tensor? mask, {SCORE_OPTIONS})",
    _attention_probs,
    lambda q, k, *_: q.new_empty((*q.shape[:3], k.shape[2])),
)
define(
    f"attention_key_scores(Tensor q, Tensor k, Tensor? mask, str reduce, {SCORE_OPTIONS})",
    _key_scores,
    lambda q, k, *_: q.new_empty((*q.shape[:2], k.shape[2]), dtype=torch.float32),
)
