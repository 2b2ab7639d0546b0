"""A layer under test, with its inputs, its exact results and the kernels that run it."""

from __future__ import annotations

import onchip
from onchip import _samples
from onchip._arrays import Array
from onchip._linear import run_linear
from onchip._samples import Layer, LayerSpec
from onchip.bench import peers
from onchip.bench.timing import Call, Rotation

# Peers round weights and partial sums to 16 bits; this catches only a wrong result.
_PEER_TOLERANCE = 0.05
# Of a larger batch only the first tokens are checked, since the reference is slow.
_CHECKED_TOKENS = 32


class Subject:
    def __init__(self, spec: LayerSpec, most_tokens: int, device: str, dtype: str) -> None:
        self.spec, self._device, self._dtype = spec, device, dtype
        self._layer = Layer(spec)
        self.x = _samples.activations((most_tokens, spec.k), dtype, device)
        self._exact = onchip.reference.linear(self.x[:_CHECKED_TOKENS], self._layer.weight)
        self.weight = weight = self._layer.weight.to(device)
        self.num_bytes = weight.nbytes
        self._weights = Rotation(weight, weight.nbytes, device)
        self._peers: dict[str, tuple[peers.Prepared, Rotation[object]]] = {}

    def onchip_calls(
        self,
        m: int,
        split_k: int | None = None,
        overlap: bool = True,
        batch_invariant: bool = False,
    ) -> list[Call]:
        x = self.x[:m]

        def run(weight: onchip.Weight) -> Array:
            if overlap:
                return onchip.linear(x, weight, split_k=split_k, batch_invariant=batch_invariant)
            return run_linear(x, weight, None, None, None, split_k, batch_invariant, overlap=False)

        y = run(self._weights.copies[-1])
        self._check("onchip", y, _samples.tolerance(y))
        return self._weights.calls(run)

    def peer_calls(self, name: str, m: int) -> list[Call]:
        if name not in self._peers:
            peer = peers.prepare(name, self._layer, self._device, self._dtype)
            self._peers[name] = peer, Rotation(peer.weight, peer.num_bytes, self._device)
        peer, weights = self._peers[name]
        x = peer.adapt(self.x[:m])
        self._check(name, peer.run(weights.copies[-1], x)[:, : self.spec.n], _PEER_TOLERANCE)
        return weights.calls(lambda weight: peer.run(weight, x))

    def _check(self, name: str, y: Array, bound: float) -> None:
        exact = self._exact[: len(y)]
        # A handful of values can all happen to round badly.
        bound *= 2 if exact.size < 64 else 1
        error = _samples.relative_error(y[:_CHECKED_TOKENS], exact)
        if not error <= bound:
            raise RuntimeError(f"{name} is wrong on {self.spec} at M = {len(y)}: error {error:.1e}")
