"""Seeded damage to headers and configs ends in a CheckpointError or in the right tensors."""

import contextlib
import json
import random

import pytest

import onchip
from checkpoints import FORMATS, UP, Model, as_in_gguf, gguf_model, values_of, write_gguf
from layers import assert_equal

# Zero points that are read by the wrong rule can look damaged.
pytestmark = pytest.mark.filterwarnings("ignore:.*zero points look damaged")

ODD_VALUES = [None, True, False, 0, -1, 1, 3, 8, 64, 256, 2**31, 2**70, 4.5, "", "x", [], [0], {}]
ODD_VALUES += ["gptq", "awq", "gptq_v2", "I8", "F16", "I64", "re:(", {"x": 1}, [[]], "é\0"]


def one_layer(format):
    model = Model.random(format)
    for tensors in model.tensors, model.dense:
        for name in [name for name in tensors if not name.startswith((UP, "model.norm"))]:
            del tensors[name]
    return model


def with_other_bytes(data, end, rng):
    """Changes, cuts or inserts bytes before `end`."""
    at, kind = rng.randrange(end), rng.randrange(5)
    if kind == 0:
        return data[: rng.choice([at, rng.randrange(len(data))])]
    if kind == 1:
        return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.randrange(3) :]
    new = data[at] ^ 1 << rng.randrange(8) if kind == 2 else rng.choice(b'\0\1\xff0129 ,"')
    return data[:at] + bytes([new]) + data[at + 1 :]


def with_other_value(text, rng):
    """Replaces or removes one value, at any depth of a JSON text."""
    places, pending = [], [root := json.loads(text)]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = rng.choice(places)
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return json.dumps(root).encode()


def with_other_json(data, rng):
    return (
        with_other_value(data, rng)
        if rng.random() < 0.7
        else with_other_bytes(data, len(data), rng)
    )


def with_other_header(data, rng):
    end = 8 + int.from_bytes(data[:8], "little")
    if rng.random() < 0.5:
        return with_other_bytes(data, end, rng)
    header = with_other_value(data[8:end], rng)
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data[end:]


def survive(file, mutate, dense, count, **options):
    """A tensor whose name changed is no error: only a model could miss it."""
    whole, rng, messages = file.read_bytes(), random.Random(0), []
    for _ in range(count):
        file.write_bytes(mutate(whole, rng))
        try:
            tensors = onchip.load_checkpoint(file.parent, **options)
        except onchip.CheckpointError as error:
            messages.append(str(error))
            continue
        assert len(tensors) >= len(dense)
        for name in tensors.keys() & dense.keys():
            assert_equal(values_of(tensors[name]), dense[name])
    assert count / 20 < len(messages) < count
    assert all(message.startswith(str(file.parent)) for message in messages)


@pytest.mark.parametrize("format", FORMATS)
def test_configs(format, tmp_path):
    model = one_layer(format)
    model.config = {"quantization_config": model.options | {"dynamic": {"-:x": {}, ".*": {}}}}
    if format == "gptq_v2":
        # Nothing else tells an asymmetric layer's version, so it is given twice, as producers do.
        (tmp_path / "quantize_config.json").write_text('{"format": "gptq_v2"}')
    survive(model.write(tmp_path) / "config.json", with_other_json, model.dense, 300)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("format", FORMATS)
def test_safetensors_headers(format, framework, tmp_path):
    model = one_layer(format)
    file = model.write(tmp_path) / "model.safetensors"
    survive(file, with_other_header, model.dense, 300, framework=framework)


def test_indices(tmp_path):
    model = one_layer("gptq")
    file = model.write(tmp_path, shards=2) / "model.safetensors.index.json"
    survive(file, with_other_json, model.dense, 300)


def test_gguf_headers(tmp_path):
    tensors, dense = gguf_model(["Q4_1", "Q6_K", "Q8_0"])
    names = [name for name in tensors if name.startswith(("model.layers.1.self", "model.norm"))]
    file = write_gguf(tmp_path / "model.gguf", {name: tensors[name] for name in names})
    end = file.read_bytes().index(b"attn_output") + 64
    expected = as_in_gguf({name: dense[name] for name in names})
    survive(file, lambda data, rng: with_other_bytes(data, end, rng), expected, 1000)


def test_a_model_with_a_damaged_header_is_refused_or_unchanged(tmp_path):
    models = pytest.importorskip("models")
    file = Model.random().write(tmp_path) / "model.safetensors"
    expected = models.logits_of(onchip.from_pretrained(tmp_path))
    whole, rng = file.read_bytes(), random.Random(0)
    for _ in range(300):
        file.unlink()  # the last model may still map it
        file.write_bytes(with_other_header(whole, rng))
        with contextlib.suppress(onchip.CheckpointError):
            assert_equal(models.logits_of(onchip.from_pretrained(tmp_path)), expected)
