"""repair_metalium.py PREFIX: makes conda-forge's TT-Metalium 0.59.0 usable."""

import itertools
import re
import shutil
import struct
import sys
from pathlib import Path
from typing import NamedTuple

MISSING_HEADER = """#pragma once
#include <cstdint>
#include <tt_stl/strong_type.hpp>
namespace tt::tt_metal::distributed {
using MeshTraceId = tt::stl::StrongType<uint32_t, struct MeshTraceIdTag>;
}
"""
LOAD, WRITABLE, PAGE_BYTES = 1, 2, 4096


class Segment(NamedTuple):
    header: int
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_bytes: int
    memory_bytes: int


def repair_executable(path: Path) -> None:
    """A read-only segment that starts on a writable one's last page crashes the loader."""
    image = bytearray(path.read_bytes())
    if not image.startswith(b"\x7fELF\x02"):
        return
    (table,) = struct.unpack_from("<Q", image, 32)
    entry_bytes, count = struct.unpack_from("<HH", image, 54)
    headers = (table + i * entry_bytes for i in range(count))
    segments = [Segment(at, *struct.unpack_from("<IIQQQQQ", image, at)) for at in headers]
    for first, second in itertools.pairwise(each for each in segments if each.type == LOAD):
        last_page = (first.address + first.memory_bytes - 1) // PAGE_BYTES
        if last_page == second.address // PAGE_BYTES and first.flags & ~second.flags & WRITABLE:
            struct.pack_into("<I", image, second.header + 4, second.flags | WRITABLE)
            path.unlink()  # it may be a hard link into micromamba's cache
            path.write_bytes(image)
            path.chmod(0o755)


def assemble_home(prefix: Path) -> Path:
    """What TT_METAL_HOME needs is split over two trees of the package."""
    home, shipped = prefix / "home", prefix / "libexec/tt-metalium"
    for tree in shipped, next(prefix.rglob("download_sfpi.py")).parent:
        shutil.copytree(tree / "tt_metal", home / "tt_metal", dirs_exist_ok=True)
    (home / "runtime").symlink_to(Path("..", shipped.relative_to(prefix), "runtime"))
    return home


def describe_simulated_chips(home: Path) -> None:
    cores, chips = home / "tt_metal/core_descriptors", home / "tt_metal/soc_descriptors"
    for chip, real, simulated in (
        ("wormhole", "wormhole_b0_80_arch.yaml", "wormhole_b0_versim_1x1_arch.yaml"),
        ("blackhole", "blackhole_140_arch.yaml", "blackhole_simulation_1x2_arch.yaml"),
    ):
        shutil.copy(cores / real, cores / simulated)  # which has a tiny grid
        # ttsim stops on this release's Ethernet firmware, and refuses Blackhole's DRAM at x = 0.
        # wolfpine answers only at the third endpoint of each remaining channel.
        text = re.sub(r"(?ms)^eth:.*?\]", "eth: []", (chips / real).read_text())
        if chip == "blackhole":
            view = "{channel: %d, eth_endpoint: 2, worker_endpoint: 2, address_offset: 0}"
            views = ", ".join(view % channel for channel in range(4, 8))
            text = re.sub(
                r"(?ms)^dram_views:.*?(?=^dram_view_size)", f"dram_views: [{views}]\n", text
            )
        (home / f"{chip}.yaml").write_text(text)


def main(prefix: Path) -> None:
    for path in list((prefix / "libexec/tt-metalium/runtime/sfpi/compiler").rglob("*")):
        if path.is_file() and not path.is_symlink():
            repair_executable(path)
    (prefix / "include/tt-metalium/mesh_trace_id.hpp").write_text(MISSING_HEADER)
    describe_simulated_chips(assemble_home(prefix))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
