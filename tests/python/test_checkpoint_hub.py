"""Hub names, against a stand-in for the download."""

import shutil

import pytest

import onchip
from checkpoints import Model, as_in_gguf, assert_holds, gguf_model, refusal, write_gguf

hub = pytest.importorskip("huggingface_hub")


@pytest.fixture
def folders(monkeypatch, tmp_path):
    """The repository owner/name at revision v1, and the cache."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    (remote / "extra").mkdir(parents=True)
    cache.mkdir()
    for name in "pytorch_model.bin", "modeling.py", "extra/model.safetensors", "Q8_0.gguf":
        (remote / name).touch()

    def download(repo, revision, **patterns):
        if (repo, revision) != ("owner/name", "v1"):
            raise hub.errors.LocalEntryNotFoundError("not found")
        names = [str(file.relative_to(remote)) for file in remote.rglob("*.*")]
        for name in hub.utils.filter_repo_objects(names, **patterns):
            (cache / name).parent.mkdir(exist_ok=True)
            shutil.copy(remote / name, cache / name)
        return str(cache)

    monkeypatch.setattr(hub, "snapshot_download", download)
    return remote, cache


@pytest.mark.parametrize("shards", [1, 2])
def test_only_the_weights_and_configs_are_fetched(folders, shards):
    remote, cache = folders
    model = Model.random()
    (model.write(remote, shards) / "consolidated.safetensors").touch()
    assert_holds(onchip.load_checkpoint("owner/name", revision="v1"), model.dense)
    assert all(file.name.startswith(("config.", "model.", "model-")) for file in cache.iterdir())


def test_weights_of_another_name_are_found(folders):
    model = Model.random()
    (model.write(folders[0]) / "model.safetensors").rename(folders[0] / "4bit.safetensors")
    assert_holds(onchip.load_checkpoint("owner/name", revision="v1"), model.dense)


def test_a_gguf_file_must_be_named(folders):
    tensors, dense = gguf_model()
    write_gguf(folders[0] / "extra/Q4_0.gguf", tensors, split_max_tensors=16)
    with refusal("name the file: owner/name/FILE.gguf"):
        onchip.load_checkpoint("owner/name", revision="v1")
    loaded = onchip.load_checkpoint("owner/name/extra/Q4_0-00001-of-00002.gguf", revision="v1")
    assert_holds(loaded, as_in_gguf(dense))
    assert not (folders[1] / "Q8_0.gguf").exists()
    with refusal("other.gguf: the file is missing"):
        onchip.load_checkpoint("owner/name/other.gguf", revision="v1")


def test_a_mistyped_path_says_that_both_were_tried(folders):
    with pytest.raises(OSError, match="models/lama is no file or folder, and the hub"):
        onchip.load_checkpoint("models/lama")
