// A data movement kernel's arguments, and the buffers of tiles that they name.
#pragma once

#include "dataflow_api.h"
#include "job.h"

namespace onchip::tenstorrent {

inline const Arguments& arguments() { return *reinterpret_cast<const Arguments*>(get_arg_addr(0)); }

inline uint64_t dram_tile(Operand operand, int32_t page, uint32_t tile_bytes = kTileBytes) {
  const InterleavedAddrGen<true> buffer{arguments().addresses[operand], tile_bytes};
  return get_noc_addr(page, buffer);
}

}  // namespace onchip::tenstorrent
