"""From a path or a hub name to local files."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Callable
from pathlib import Path

from onchip._checkpoint.entries import CheckpointError, read_json

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(?:/[\w.-]+)?)(?:/(?P<file>.+\.gguf))?", re.IGNORECASE)
_GGUF_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)


def locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    """A folder or a file, downloaded if `source` is no path."""
    return _find(source, lambda repo, file: _download(repo, file, revision))


def locate_files(source: str | os.PathLike[str], revision: str | None, names: list[str]) -> Path:
    """The folder of `source`. From the hub, it holds those of `names` that exist."""
    path = _find(source, lambda repo, _: _fetch(repo, revision, names))
    return path if path.is_dir() else path.parent


def _find(source: str | os.PathLike[str], download: Callable[[str, str | None], Path]) -> Path:
    path = Path(source).expanduser()
    if path.exists():
        return path
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None or name["repo"].lower().endswith((".gguf", ".safetensors")):
        raise FileNotFoundError(f"{source}: there is no such file or folder")
    try:
        return download(name["repo"], name["file"])
    except OSError as error:
        raise OSError(
            f"{source} is no file or folder, and the hub did not give it: {error}"
        ) from error


def _fetch(
    repo: str, revision: str | None, patterns: list[str], ignored: str | None = None
) -> Path:
    import huggingface_hub

    return Path(
        huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=ignored
        )
    )


def _download(repo: str, gguf_file: str | None, revision: str | None) -> Path:
    fetch = functools.partial(_fetch, repo, revision)
    if gguf_file is not None:
        return fetch([glob.escape(str(part)) for part in gguf_parts(Path(gguf_file))]) / gguf_file
    # Repositories often hold the same weights again under other names, and in subfolders.
    folder = fetch(["*.json", SINGLE], "*/*")
    if (folder / SINGLE).exists():
        return folder
    if (folder / INDEX).exists():
        return fetch([glob.escape(name) for name in set(weight_map(folder / INDEX).values())])
    folder = fetch(["*.safetensors"], "*/*")
    if not any(folder.glob("*.safetensors")):
        raise CheckpointError(
            f"{repo} has no safetensors files, and onchip does not unpickle; "
            f"for GGUF, name the file: {repo}/FILE.gguf"
        )
    return folder


def weight_map(index: Path) -> dict[str, str]:
    """The file of each tensor."""
    files = read_json(index).get("weight_map")
    if not isinstance(files, dict) or not files:
        raise CheckpointError(f"{index}: it has no weight_map")
    for tensor, file in files.items():
        if not isinstance(file, str) or Path(file).name != file:
            raise CheckpointError(f"{index}: {tensor}: {file!r} is not a file in the same folder")
    return files


def gguf_parts(file: Path) -> list[Path]:
    """All the files of a model that is split, given any of them."""
    part = _GGUF_PART.fullmatch(file.name)
    if part is None:
        return [file]
    return [
        file.with_name(f"{part['stem']}-{number:05}-of-{part['count']}{part['suffix']}")
        for number in range(1, max(int(part["count"]), 1) + 1)
    ]


def weights_in(path: Path) -> Path:
    """The one index, safetensors file or GGUF file that `path` means."""
    if not path.is_dir():
        if path.suffix.lower() not in (".gguf", ".safetensors") and path.name != INDEX:
            raise CheckpointError(
                f"{path}: pass a folder, or a safetensors or GGUF file; onchip does not unpickle"
            )
        return path
    for name in SINGLE, INDEX:  # in transformers' order
        if (path / name).exists():
            return path / name
    visible = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    found = [file for file in visible if file.suffix.lower() == ".safetensors"] or sorted(
        {gguf_parts(file)[0] for file in visible if file.suffix.lower() == ".gguf"}
    )
    if not found:
        raise CheckpointError(
            f"{path} has no safetensors or GGUF file, and onchip does not unpickle"
        )
    if re.search(r"-\d+-of-\d+\.safetensors$", found[0].name):
        raise CheckpointError(f"{path} holds shards, but their index, {INDEX}, is missing")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise CheckpointError(f"{path} holds several checkpoints; pass one of them: {names}")
    return found[0]
