"""ONNX Runtime's MatMulNBits on the CPU, as a model of one node."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

from onchip._arrays import Array
from onchip.bench import timing

# Its fastest kernels, which round activations to 8 bits.
_ACCURACY_LEVEL = 4


def installed() -> bool:
    return all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))


def model(codes: Array, scales: Array, zeros: Array | None) -> bytes:
    """From paired codes [N, groups, size / 2], float32 scales [N, groups] and paired zeros."""
    from onnx import TensorProto, helper, numpy_helper

    n, num_groups, half_group = codes.shape
    k = 2 * num_groups * half_group
    tables = {"codes": codes, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    node = helper.make_node(
        "MatMulNBits",
        ["x", *tables],
        ["y"],
        domain="com.microsoft",
        K=k,
        N=n,
        bits=4,
        block_size=2 * half_group,
        accuracy_level=_ACCURACY_LEVEL,
    )
    graph = helper.make_graph(
        [node],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["m", k])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["m", n])],
        [numpy_helper.from_array(table, name) for name, table in tables.items()],
    )
    # onnx would write its newest versions, which the runtime may not know yet.
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


@functools.cache
def _options() -> Any:
    """One pool of threads for all sessions: those of idle sessions would spin on the cores."""
    import onnxruntime

    onnxruntime.set_global_thread_pool_sizes(timing.cpu_threads(), 1)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    options.log_severity_level = 4  # errors arrive as exceptions too
    return options


class Linear:
    """A session, which holds the weight in its own packing."""

    def __init__(self, model: bytes) -> None:
        import onnxruntime

        self._model = model
        self._session = onnxruntime.InferenceSession(model, _options(), ["CPUExecutionProvider"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Linear:
        return Linear(self._model)

    def __call__(self, x: Array) -> Array:
        return self._session.run(["y"], {"x": x})[0]
