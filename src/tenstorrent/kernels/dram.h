// The buffers of tiles that a data movement kernel's arguments name.
#pragma once

#include "dataflow_api.h"

#include "arguments.h"

namespace onchip::tenstorrent {

inline uint64_t dram_tile(Operand operand, int32_t page, uint32_t tile_bytes = kTileBytes) {
  const InterleavedAddrGen<true> buffer{arguments().addresses[operand], tile_bytes};
  return get_noc_addr(page, buffer);
}

}  // namespace onchip::tenstorrent
