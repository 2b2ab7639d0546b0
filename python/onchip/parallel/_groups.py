"""The ranks that share a computation."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh


def group_of(op: str, group: Any) -> dist.ProcessGroup:
    """Of a group, a mesh, or None for all ranks."""
    if not dist.is_initialized():
        raise RuntimeError(f"{op}: call torch.distributed.init_process_group first")
    if group is None:
        group = dist.group.WORLD
    elif isinstance(group, DeviceMesh):
        if group.ndim > 1 and "tp" not in (group.mesh_dim_names or ()):
            raise ValueError(
                f"{op}: group is a mesh with {group.ndim} dimensions, and none is named 'tp'; "
                "pass one of them, as mesh[name]"
            )
        group = group.get_group("tp" if group.ndim > 1 else None)
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"{op}: group is {group!r}; pass a process group that this rank is in, or a DeviceMesh"
        )
    return group


def check_device(op: str, group: dist.ProcessGroup, device: str) -> None:
    backends = dist.get_backend_config(group)
    if f"{device.partition(':')[0]}:" not in backends:
        raise ValueError(
            f"{op}: device is {device!r}, but the group has the back ends {backends}; "
            "pass this rank's device"
        )


def gather(tensor: Tensor, group: dist.ProcessGroup) -> list[Tensor]:
    parts = [tensor.new_empty(tensor.shape) for _ in range(group.size())]
    dist.all_gather(parts, tensor.contiguous(), group=group)
    return parts
