"""A checkpoint that has been opened but not yet read, whatever its format."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onchip._arrays import Array

if TYPE_CHECKING:
    from onchip._checkpoint.config import Scheme


class CheckpointError(ValueError):
    """A checkpoint is damaged, inconsistent or in a format that onchip does not run."""

    __module__ = "onchip"


@contextlib.contextmanager
def blaming(file: Path, tensor: str | None = None) -> Iterator[None]:
    """Makes an error name the file and the tensor that caused it."""
    try:
        yield
    except CheckpointError:
        raise
    except (TypeError, ValueError) as error:
        where = file if tensor is None else f"{file}: {tensor}"
        raise CheckpointError(f"{where}: {error}") from error


def read_json(file: Path) -> dict[str, Any]:
    with blaming(file):
        value = json.loads(file.read_bytes())
        if not isinstance(value, dict):
            raise ValueError("it must hold a JSON object")
    return value


@dataclasses.dataclass(frozen=True)
class Entry:
    """A dense tensor, or the tensors of one quantized matrix."""

    name: str
    file: Path
    format: str
    nbytes: int
    quantized: bool = False
    shape: tuple[int, ...] = ()  # if it is dense
    read: Callable[[], Array] | None = None  # gives a _core.Plain if it is quantized
    refusal: str = ""  # why there is no `read`
    # Of a quantized layer in safetensors files: its tensors, by the rest of their names.
    scheme: Scheme | None = None
    parts: dict[str, Entry] = dataclasses.field(default_factory=dict, compare=False)

    def error(self, reason: str) -> CheckpointError:
        return CheckpointError(f"{self.file}: {self.name}: {reason}")

    def load(self) -> Array:
        with blaming(self.file, self.name):
            if self.read is None:
                raise ValueError(self.refusal)
            return self.read()


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    entries: list[Entry]
    metadata: dict[str, Any] | None = None  # a GGUF file's
    refusal: str = ""  # of the whole, even if its tensors look ordinary

    def check(self) -> None:
        """Raises what the headers show, before anything large is read."""
        for entry in self.entries:
            if entry.read is None:
                entry.load()
        if self.refusal:
            raise CheckpointError(f"{self.path}: {self.refusal}")

    def config_file(self) -> Path:
        """A model needs one, unless it is a GGUF file."""
        file = self.path.with_name("config.json")
        if not file.exists():
            raise CheckpointError(f"{file}: the file is missing")
        return file
