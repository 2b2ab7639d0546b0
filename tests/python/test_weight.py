import copy
import pickle

import numpy as np
import pytest
import torch

import onchip
from layers import Layer, assert_equal


def test_dequantize_answers_in_the_library_it_was_asked_in(backend):
    dense = backend.random(8, 32)
    result = onchip.quantize(dense).dequantize()
    assert type(result) is type(dense)
    assert str(result.dtype).endswith("float32")
    assert str(result.device) == backend.device


def test_a_weight_keeps_nothing_of_its_source():
    layer = Layer.random(128, 16)
    expected = layer.dense()
    tensors = layer.gptq()
    w = onchip.Weight.from_gptq(**tensors, version=2)
    for tensor in tensors.values():
        tensor[:] = 0
    assert_equal(w.dequantize(), expected)


def test_the_common_form_is_as_compact_as_its_checkpoint(backend):
    layer = Layer.random(4096, 512, symmetric=True)
    stored = sum(tensor.nbytes for tensor in layer.gptq().values())
    assert layer.weight(backend.device).nbytes <= stored


def test_to_its_own_device_is_free(backend):
    w = Layer.random(128, 16).weight(backend.device)
    assert w.to(backend.device) is w
    assert w.to(torch.device(backend.device)) is w


@pytest.mark.parametrize("source", ["cpu", "same"])
def test_copy_takes_values_and_order(backend, source):
    old, new = (Layer.random(512, 48, act_order=True, seed=seed) for seed in (1, 2))
    w = old.weight(backend.device)
    assert w.copy_(new.weight(backend.device if source == "same" else source)) is w
    assert_equal(w.copy_(w).dequantize(), new.dense())


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (Layer.random(256, 32), r"\[32, 256\]"),
        (Layer.random(256, 16, 64), "4 groups"),
        (Layer.random(256, 16, symmetric=True), "symmetric"),
        (Layer.random(256, 16, act_order=True), "act-order"),
    ],
)
def test_copy_refuses_another_form_and_changes_nothing(backend, other, named):
    layer = Layer.random(256, 16)
    w = layer.weight(backend.device)
    with pytest.raises(ValueError, match=named):
        w.copy_(other.weight())
    assert_equal(w.dequantize(), layer.dense())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_duplicate_has_its_own_memory(backend, duplicate):
    layer = Layer.random(256, 16)
    w = layer.weight(backend.device)
    twin = duplicate(w)
    w.copy_(Layer.random(256, 16, seed=5).weight())
    assert_equal(twin.dequantize(), layer.dense())


def test_the_packed_layout_cannot_be_stored():
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(onchip.quantize(np.ones((8, 8), np.float32)))
