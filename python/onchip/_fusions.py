"""The options that fold a decoder layer's small steps into `linear` and `paged_attention`."""

from __future__ import annotations

from typing import Any, NamedTuple

from onchip._arrays import Array, as_real, optional_view

_ACTIVATIONS = {None: 0, "swiglu": 1, "geglu": 2}


class LinearFusions(NamedTuple):
    norm: Array | None
    norm_eps: float
    activation: str | None
    residual: Array | None

    def fields(self) -> tuple[Any, ...]:
        """Those of onchip_linear_fusions."""
        op = "linear"
        if not isinstance(self.activation, str | None) or self.activation not in _ACTIVATIONS:
            raise ValueError(
                f"{op}: activation is {self.activation!r}; pass 'swiglu', 'geglu' or None"
            )
        return (
            optional_view(op, "norm", self.norm),
            as_real(op, "norm_eps", self.norm_eps),
            optional_view(op, "residual", self.residual),
            _ACTIVATIONS[self.activation],
        )

    def width(self, n: int) -> int:
        """Of the result."""
        return n if self.activation is None else n // 2


class AttentionFusions(NamedTuple):
    k: Array | None
    v: Array | None
    q_norm: Array | None
    k_norm: Array | None
    norm_eps: float
    inv_freq: Array | None
    rope_factor: float

    def fields(self) -> tuple[Any, ...]:
        """Those of onchip_attention_fusions."""
        op = "paged_attention"
        return (
            optional_view(op, "k", self.k),
            optional_view(op, "v", self.v),
            optional_view(op, "q_norm", self.q_norm),
            optional_view(op, "k_norm", self.k_norm),
            as_real(op, "norm_eps", self.norm_eps),
            optional_view(op, "inv_freq", self.inv_freq),
            as_real(op, "rope_factor", self.rope_factor),
        )
