import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onchip
from layers import Layer, assert_close, assert_equal, host, random_blocks
from onchip import Weight

pytestmark = pytest.mark.filterwarnings("ignore:from_gptq")  # few zero points can look damaged

SCALE_DTYPES = st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32])


@given(
    k=st.integers(1, 400),
    parts=st.lists(
        st.tuples(st.integers(1, 40), st.booleans(), SCALE_DTYPES), min_size=1, max_size=4
    ),
    act_order=st.booleans(),
)
def test_concat_keeps_every_value(backend, k, parts, act_order):
    g_idx = Layer.random(k, 1, 48, act_order=act_order).g_idx
    layers = []
    for seed, (n, symmetric, scale_dtype) in enumerate(parts):
        layers.append(Layer.random(k, n, 48, symmetric=symmetric, seed=seed))
        layers[-1].scales, layers[-1].g_idx = layers[-1].scales.astype(scale_dtype), g_idx
    w = Weight.concat(layer.weight(backend.device) for layer in layers)
    assert w.device == backend.device
    assert_equal(w.dequantize(), np.concatenate([layer.dense() for layer in layers]))


@given(
    sizes=st.tuples(st.integers(1, 30), st.integers(1, 150)),
    count=st.integers(1, 4),
    dim=st.integers(-2, 1),
    group_size=st.sampled_from([4, 32, 128, 1000]),
    symmetric=st.booleans(),
    act_order=st.booleans(),
)
def test_shards_keep_every_value(backend, sizes, count, dim, group_size, symmetric, act_order):
    n, k = sizes[0] * count, sizes[1] * count
    layer = Layer.random(k, n, group_size, symmetric=symmetric, act_order=act_order, seed=k)
    w = layer.weight(backend.device)
    for index, expected in enumerate(np.split(layer.dense(), count, dim)):
        assert_equal(w.shard(dim, index, count).dequantize(), expected)


@pytest.mark.parametrize(
    ("k", "count", "act_order"),
    [(640, 2, False), (640, 2, True), (768, 8, False), (29568, 4, False)],
)
def test_products_of_shards_that_cut_groups_add_up(backend, dtype, k, count, act_order):
    layer = Layer.random(k, 72, act_order=act_order)
    w, x, size = layer.weight(backend.device), backend.random(3, k, dtype=dtype), k // count
    total = sum(
        onchip.linear(x[:, i * size : (i + 1) * size], w.shard(1, i, count), out_dtype="float32")
        for i in range(count)
    )
    assert_close(total, host(x) @ layer.dense().T)


def test_real_offsets_are_joined_and_cut():
    parts = [
        Weight.from_gguf(random_blocks(kind, 9, 768), kind, (9, 768)) for kind in ("Q4_1", "Q4_K")
    ]
    w, dense = Weight.concat(parts), np.concatenate([part.dequantize() for part in parts])
    assert_equal(w.shard(0, 1, 3).dequantize(), dense[6:12])
    assert_equal(w.shard(1, 3, 16).dequantize(), dense[:, 144:192])


def test_the_common_form_stays_compact(backend):
    w = Layer.random(1024, 256, symmetric=True).weight(backend.device)
    assert Weight.concat([w, w]).nbytes <= 2 * w.nbytes
    assert w.shard(1, 1, 2).nbytes == Layer.random(512, 256, symmetric=True).weight(w.device).nbytes


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Layer.random(128, 8, 32).weight, "same K"),
        (Layer.random(256, 8, 64).weight, "same group size"),
        (Layer.random(256, 8, 32, act_order=True).weight, "g_idx"),
        (lambda: Weight.from_gguf(random_blocks("Q4_1", 8, 256), "Q4_1", (8, 256)), "real offsets"),
    ],
)
def test_concat_refuses_other_groups(other, message):
    with pytest.raises(ValueError, match=f"weight 1 is .*{message}"):
        Weight.concat([Layer.random(256, 8, 32).weight(), other()])


def test_concat_needs_weights():
    with pytest.raises(ValueError, match="at least one"):
        Weight.concat([])
    with pytest.raises(TypeError, match="weight 0 is a ndarray"):
        Weight.concat([np.ones((8, 8))])


def test_concat_needs_one_device(gpu):
    w = Layer.random(128, 8).weight()
    with pytest.raises(ValueError, match="weight 1 on cuda"):
        Weight.concat([w, w.to(gpu.device)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 0, 2), "dim is 2"),
        ((0, 2, 2), "index is 2 and count is 2"),
        ((0, 0, 0), "count is 0"),
        ((1, 0, 3), "count is 3, which does not divide K = 640"),
        ((0, 0, 5), "N = 8"),
    ],
)
def test_shard_names_a_wrong_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        Layer.random(640, 8).weight().shard(*arguments)
