"""Layers and attention whose work is split between the ranks of a torch.distributed group."""

from onchip.parallel._attention import attention, merge_attention
from onchip.parallel._linear import ColumnParallelLinear, RowParallelLinear

__all__ = ["ColumnParallelLinear", "RowParallelLinear", "attention", "merge_attention"]
