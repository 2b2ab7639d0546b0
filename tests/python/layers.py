"""Layers as plain NumPy, and their checkpoint forms: an oracle that shares no code with onchip."""

import dataclasses

import numpy as np
import torch

import onchip

TOLERANCES = {"float16": 5e-4, "bfloat16": 4e-3, "float32": 2e-5}
AWQ_COLUMNS = [0, 2, 4, 6, 1, 3, 5, 7]  # that nibbles 0 to 7 hold


def pack_last_axis(nibbles, columns=range(8)):
    padded = np.pad(nibbles, [(0, 0), (0, -nibbles.shape[1] % 8)]).astype(np.uint32)
    words = np.zeros((padded.shape[0], padded.shape[1] // 8), np.uint32)
    for position, column in enumerate(columns):
        words |= padded[:, column::8] << np.uint32(4 * position)
    return words.view(np.int32)


@dataclasses.dataclass
class Layer:
    codes: np.ndarray  # [K, N]
    zeros: np.ndarray  # [groups, N]
    scales: np.ndarray  # [groups, N]
    g_idx: np.ndarray  # [K]

    @classmethod
    def random(cls, k, n, group_size=128, *, symmetric=False, act_order=False, seed=0):
        random = np.random.default_rng(seed)
        shape = -(-k // group_size), n
        g_idx = np.arange(k, dtype=np.int32) // group_size
        scales = random.uniform(0.005, 0.02, shape) * random.choice([-1, 1], shape)
        return cls(
            random.integers(0, 16, (k, n), np.uint8),
            np.full(shape, 8, np.uint8) if symmetric else random.integers(0, 16, shape, np.uint8),
            scales.astype(np.float16),
            random.permutation(g_idx) if act_order else g_idx,
        )

    @classmethod
    def constant(cls, k, n, group_size=128, *, code=9, zero=8, scale=1.0):
        layer = cls.random(k, n, group_size)
        layer.codes[:], layer.zeros[:], layer.scales[:] = code, zero, scale
        return layer

    def dense(self):
        """fp64 [N, K]."""
        steps = self.codes.astype(np.float64) - self.zeros[self.g_idx]
        return (steps * self.scales.astype(np.float64)[self.g_idx]).T

    def gptq(self, version=2):
        qzeros = pack_last_axis(self.zeros)
        if version == 1:
            qzeros = (qzeros.view(np.uint32) - np.uint32(0x11111111)).view(np.int32)
        qweight = np.ascontiguousarray(pack_last_axis(self.codes.T).T)
        return {"qweight": qweight, "qzeros": qzeros, "scales": self.scales, "g_idx": self.g_idx}

    def awq(self):
        qweight, qzeros = (pack_last_axis(each, AWQ_COLUMNS) for each in (self.codes, self.zeros))
        return {"qweight": qweight, "qzeros": qzeros, "scales": self.scales}

    def compressed(self):
        """The tensors of compressed-tensors, with only those that this layer needs."""
        tensors = {
            "weight_packed": pack_last_axis(self.codes.T),
            "weight_scale": np.ascontiguousarray(self.scales.T),
            "weight_shape": np.array(self.codes.T.shape),
        }
        if (self.zeros != 8).any():
            tensors["weight_zero_point"] = np.ascontiguousarray(pack_last_axis(self.zeros).T)
        if (np.diff(self.g_idx) < 0).any():
            tensors["weight_g_idx"] = self.g_idx
        return tensors

    def weight(self, device="cpu"):
        return onchip.Weight.from_gptq(**self.gptq(), version=2).to(device)


# Values and bytes in a block, and where its float16 fields start.
GGUF_BLOCKS = {
    "Q4_0": (32, 18, [0]),
    "Q4_1": (32, 20, [0, 2]),
    "Q5_0": (32, 22, [0]),
    "Q5_1": (32, 24, [0, 2]),
    "Q8_0": (32, 34, [0]),
    "Q4_K": (256, 144, [0, 2]),
    "Q5_K": (256, 176, [0, 2]),
    "Q6_K": (256, 210, [208]),
}


def random_blocks(kind, n, k, seed=0):
    """uint8 [N, bytes in a row], with finite scales of either sign."""
    random = np.random.default_rng(seed)
    values, size, halves = GGUF_BLOCKS[kind]
    largest = 0.1 / 2 ** int(kind[1]) / (1 if values == 32 else 32)  # weights near 0.02
    blocks = random.integers(0, 256, (n, k // values, size), np.uint8)
    for start in halves:
        scales = random.uniform(-largest, largest, (*blocks.shape[:2], 1))
        blocks[..., start : start + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(n, k // values * size)


def host(array):
    """Any array as fp64 NumPy."""
    if isinstance(array, torch.Tensor):
        return array.detach().double().cpu().numpy()
    return np.asarray(array).astype(np.float64)


def dtype_name(array):
    return str(array.dtype).removeprefix("torch.")


def assert_close(got, exact, slack=1):
    """The contract: relative L2 error within the bound, or twice the cost of rounding `exact`."""
    assert tuple(got.shape) == exact.shape
    dtype = dtype_name(got)
    rounded = host(torch.from_numpy(np.array(exact)).to(getattr(torch, dtype)))
    bound = max(
        slack * TOLERANCES[dtype] * np.linalg.norm(exact), 2 * np.linalg.norm(rounded - exact)
    )
    error = np.linalg.norm(host(got) - exact)
    assert error <= bound, f"error {error} exceeds {bound}"


def assert_equal(got, expected):
    """Exactly equal, and free of NaN. `expected` may be a number or a list, and is broadcast."""
    values = host(got)
    assert not np.isnan(values).any()
    np.testing.assert_array_equal(values, np.broadcast_to(host(expected), values.shape))
