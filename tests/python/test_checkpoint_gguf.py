import struct

import ml_dtypes
import numpy as np
import pytest

import onchip
from checkpoints import UP, as_in_gguf, assert_holds, gguf_model, refusal, write_gguf
from layers import GGUF_BLOCKS, random_blocks
from onchip.cli import main
from slices import SLICES, read_slice

gguf = pytest.importorskip("gguf")

NAME = "blk.1.ffn_up.weight"


def test_each_tensor_is_read_by_its_own_type(backend, tmp_path):
    kinds = [
        kind for kind in GGUF_BLOCKS if backend.device == "cpu" or kind not in ("Q4_1", "Q4_K")
    ]
    tensors, dense = gguf_model(kinds)
    dense["lm_head.weight"] = dense["lm_head.weight"].astype(ml_dtypes.bfloat16)
    tensors["lm_head.weight"] = dense["lm_head.weight"].view(np.uint8), "BF16"
    tensors["model.norm.weight"] = tensors["model.norm.weight"].astype(np.float32)
    write_gguf(tmp_path / "model.gguf", tensors)
    options = {"device": backend.device, "framework": "torch" if backend.uses_torch else None}
    loaded = onchip.load_checkpoint(tmp_path, **options)
    assert_holds(loaded, as_in_gguf(dense))
    for tensor, result in zip(tensors.values(), loaded.values(), strict=True):
        four_bits = isinstance(tensor, tuple) and tensor[1].startswith("Q4")
        assert isinstance(result, onchip.Weight) == four_bits


def test_a_gpu_refuses_real_offsets_by_name(gpu, tmp_path):
    file = write_gguf(tmp_path / "model.gguf", gguf_model(["Q4_K"])[0])
    with refusal("model.gguf: blk.0.attn_q.weight", "Q4_K", "only on the CPU"):
        onchip.load_checkpoint(file, device=gpu.device)


@pytest.mark.parametrize("name", [name for name in SLICES if "gguf" in name])
def test_real_slices(real_data, name, tmp_path):
    tensors, config, expected = read_slice(real_data, name)
    file = write_gguf(tmp_path / "model.gguf", {NAME: (tensors["blocks"], config["type"])})
    assert_holds(onchip.load_checkpoint(file), {NAME: expected.T})


def test_a_split_model_is_found_from_any_part(tmp_path):
    tensors, dense = gguf_model()
    write_gguf(tmp_path / "model.gguf", tensors, split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    for path in tmp_path, second:
        assert_holds(onchip.load_checkpoint(path), as_in_gguf(dense))
    third.unlink()
    with refusal("model-00003-of-00003.gguf: the file is missing"):
        onchip.load_checkpoint(first)
    with refusal("split into 3 files"):
        onchip.load_checkpoint(first.rename(tmp_path / "renamed.gguf"))


def test_a_folder_of_several_models_lists_them(tmp_path):
    for name in "Q4_0", "Q8_0":
        (tmp_path / f"{name}.gguf").touch()
    with refusal("pass one of them: Q4_0.gguf, Q8_0.gguf"):
        onchip.load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("tensor", "reason"),
    [
        ((np.zeros((8, 18), np.uint8), "IQ4_NL"), "type IQ4_NL"),
        ((np.zeros((8, 17), np.uint8), "MXFP4"), "type MXFP4"),
        ((np.zeros((8, 84), np.uint8), "Q2_K"), "type Q2_K"),
        ((random_blocks("Q4_0", 8, 32).reshape(2, 4, 18), "Q4_0"), "experts"),
    ],
)
def test_other_types_are_refused(tensor, reason, tmp_path):
    file = write_gguf(tmp_path / "model.gguf", gguf_model()[0] | {f"{UP}.weight": tensor})
    with refusal(f"model.gguf: {NAME}: ", reason):
        onchip.load_checkpoint(file)


def test_damage_is_named(tmp_path):
    file = write_gguf(tmp_path / "model.gguf", gguf_model()[0])
    whole = file.read_bytes()

    def changed(at, layout, value):
        return whole[:at] + struct.pack(layout, value) + whole[at + struct.calcsize(layout) :]

    record = whole.index(NAME.encode()) + len(NAME)
    types = whole.index(b"token_type") + len("token_type")
    for content, *reason in [
        (whole[:-1000], "blk.1.ffn_down.weight: the file is truncated"),
        (whole[:500], "header is truncated"),
        (b"", "cannot be read as GGUF"),
        (changed(4, "<I", 1), "version 1"),
        (changed(4, ">I", 3), "big-endian"),
        (changed(8, "<Q", 0), "more data than its header lists"),
        (changed(types + 8, "<Q", 2**40), "damaged"),
        (changed(record + 4, "<Q", 250), NAME, "block size"),
        (changed(record + 20, "<I", 31), NAME, "type 31"),
        (changed(record + 24, "<Q", 32), NAME, "its data is at 32"),
    ]:
        file.write_bytes(content)
        with refusal("model.gguf: ", *reason):
            onchip.load_checkpoint(file)


def test_inspect_tells_where_each_type_runs(capsys, tmp_path):
    file = write_gguf(tmp_path / "model.gguf", gguf_model(["Q4_0", "Q4_K", "Q6_K"])[0])
    assert main(["inspect", str(file)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "blk.0.attn_q.weight Q4_0 256 x 256 32, symmetric 36.9 kB yes" in output
    assert "blk.0.attn_k.weight Q4_K 128 x 256 32, offsets 18.4 kB CPU only" in output
    assert "blk.0.attn_v.weight Q6_K 128 x 256 26.9 kB dense" in output
