"""Linear layers that take the same input and share one weight, so that one call serves them all."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from onchip import _core, _devices
from onchip._weight import Weight
from onchip.torch import _ops, _state
from onchip.torch._linear import Linear, multiply, same_form


class Group(NamedTuple):
    """Layers to join. The rows of gated ones alternate, and those of others follow each other."""

    names: tuple[str, ...]
    gated: bool


def pack_group(
    name: str,
    groups: dict[str, Group],
    read: Callable[[str], _core.Plain],
    pack: Callable[[str, _core.Plain], Weight],
) -> dict[str, Weight]:
    """The weights of a layer and the rest of its group, packed as one if they can be joined."""
    names, gated = groups.get(name, Group((name,), False))
    plains = [read(each) for each in names]
    if names[1:] and (whole := _join(plains, gated)) is not None:
        joint = Joint(pack(name, whole), [plain.form().n for plain in plains], gated)
        return {each: joint.view(index) for index, each in enumerate(names)}
    return dict(zip(names, map(pack, names, plains), strict=True))


def linear_for(weight: Weight, bias: Tensor | None) -> Linear:
    return Part(weight, bias) if isinstance(weight, Rows) else Linear(weight, bias)


def _join(plains: list[_core.Plain], gated: bool) -> _core.Plain | None:
    """None unless the forms agree, as each layer must be saved in the one that it came in."""
    forms = [plain.form() for plain in plains]
    if len({(form.scale_dtype, form.zero_points, form.gguf_type) for form in forms}) > 1:
        return None
    try:
        return _core.interleave(*plains) if gated else _core.concat(plains)
    except ValueError:  # their groups differ
        return None


class Joint:
    """The shared weight, and which rows are whose."""

    def __init__(self, weight: Weight, sizes: list[int], gated: bool) -> None:
        self.sizes, self.gated = sizes, gated
        self.parts: weakref.WeakSet[Part] = weakref.WeakSet()
        self.awaited: set[int] = set()  # parts that a load_state_dict has yet to reach
        self.hold(weight)

    def hold(self, weight: Weight) -> None:
        self.weight, self.operands = weight, _ops.operands_of(weight)
        self.views: weakref.WeakValueDictionary[int, Rows] = weakref.WeakValueDictionary()
        for part in list(self.parts):
            if part._place is not None:
                part._share()

    def view(self, index: int) -> Rows:
        return self.views.setdefault(index, Rows(self, index))

    def rows(self, index: int) -> slice:
        if self.gated:
            return slice(index, None, 2)
        return slice(sum(self.sizes[:index]), sum(self.sizes[: index + 1]))

    def gather(self, device: int) -> None:
        """Takes back the parts that hold a weight of their own, once all fit together again."""
        apart = {part._index: part for part in self.parts if part._place is None}
        if self.awaited or not apart:
            return
        old = _state.write(self.weight) if len(apart) < len(self.sizes) else {}
        plains = [
            apart[i]._weight._unpack()
            if i in apart
            else _state.read_plain(_state.select(old, self.rows(i)))
            for i in range(len(self.sizes))
        ]
        if (whole := _join(plains, self.gated)) is not None:
            if same_form(weight := Weight(whole, device, from_torch=True), self.weight):
                self.weight.copy_(weight)
                for index, part in apart.items():
                    self.view(index).follow(part._weight)
            else:
                self.hold(weight)
            for part in apart.values():
                part._share()
        elif len(apart) == len(self.parts):  # none needs the joined rows, which can now be freed
            for part in apart.values():
                del part._joint, part._index, part._place, part._rows
                part.__class__ = Linear  # type: ignore[assignment]
            self.parts.clear()

    def __reduce__(self) -> Any:
        device = self.operands[0].new_empty(0)  # a tensor, so that map_location applies
        return _read_joint, (_state.write(self.weight), device, self.sizes, self.gated)


def _read_joint(tensors: dict[str, Tensor], beside: Tensor, *others: Any) -> Joint:
    return Joint(_state.read(tensors, _devices.resolve(beside.device)), *others)


class Rows(Weight):
    """One layer's rows of a joint. They are packed apart only if a call needs that.

    Like a plain Linear's weight, they follow a load in place and stay behind when it is replaced.
    """

    def __init__(self, joint: Joint, index: int) -> None:
        self.joint, self.index, self.whole, self.is_packed = joint, index, joint.weight, False
        self._device, self._from_torch = joint.weight._device, True

    def __getattr__(self, name: str) -> Any:
        if name not in ("_buffer", "_form", "_packed"):
            raise AttributeError(f"a Weight has no attribute {name!r}")
        super().__init__(self._unpack(), self._device, self._from_torch)
        self.is_packed = True
        return getattr(self, name)

    @property
    def shape(self) -> tuple[int, int]:
        return self.joint.sizes[self.index], self.whole.shape[1]

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.is_packed else self._unpack().describe(self._device).num_bytes

    def copy_(self, other: Weight) -> Weight:
        super().copy_(other)
        for part in [each for each in self.joint.parts if each.weight is self]:
            part._take(copy.copy(self))
        return self

    def follow(self, loaded: Weight) -> None:
        if self.is_packed:
            super().copy_(loaded)

    def tensors(self) -> dict[str, Tensor]:
        return _state.select(_state.write(self.whole), self.joint.rows(self.index))

    def _unpack(self) -> _core.Plain:
        return super()._unpack() if self.is_packed else _state.read_plain(self.tensors())


class Part(Linear):
    """A Linear that is some rows of a joint. Called alone, it computes them all and keeps its own.

    `_place` is its index there, or None while it holds a loaded weight that fits no other part's.
    """

    _place: int | None

    @property
    def weight(self) -> Weight:
        return self._weight if self._place is None else self._rows

    def expect_load(self) -> None:
        """Joining packs all rows anew, so it waits for the last part that is being loaded."""
        self._joint.awaited.add(self._index)

    def _product(self, x: Tensor) -> Any:
        if self._place is None:
            return super()._product(x)
        return with_bias(self, multiply(self, x)[..., self._joint.rows(self._place)]).contiguous()

    def _hold(self, weight: Weight, operands: tuple[Tensor, str] | None = None) -> None:
        if isinstance(weight, Rows):
            self._joint, self._index = weight.joint, weight.index
            self._share()
        else:
            super()._hold(weight, operands)

    def _share(self) -> None:
        self._place, self._rows = self._index, self._joint.view(self._index)
        self._joint.parts.add(self)
        self._hold(self._joint.weight, self._joint.operands)

    def _move(self, weight: Weight) -> None:
        (self._hold if self._place is None else self._joint.hold)(weight)

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() if self._place is None else self._rows.tensors()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rows": None}

    def _pickled(self) -> Any:
        return super()._pickled() if self._place is None else None

    def _unpickle(self, tensors: Any) -> None:
        if self._place is None:
            super()._unpickle(tensors)
            self._joint.parts.add(self)
        else:
            self._share()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        joint, index = self._joint, self._index
        super()._load_from_state_dict(*arguments, **options)
        if index in joint.awaited:
            joint.awaited.remove(index)
            joint.gather(self._weight._device)

    def _take(self, weight: Weight) -> None:
        if self._place is None:
            super()._take(weight)
        else:
            self._place = None
            self._hold(weight)
        self._joint.gather(weight._device)


def with_bias(part: Part, product: Tensor) -> Tensor:
    """Added apart, as each part has its own; a compiler folds it into the next kernel."""
    bias = part._parameters["bias"]
    return product if bias is None else (product + bias).to(product.dtype)
