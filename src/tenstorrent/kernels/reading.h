// What the readers share.
//
// A ring that is filled by batches or bands always advances by a whole one, so that none wraps
// around and every core of a line has it at the same address.
#pragma once

#include "line.h"

namespace onchip::tenstorrent {

// Reads `count` strips of q or key tiles of k, from number `first` of the buffer, `step` apart.
inline void read_tokens(Operand operand, int32_t first, int32_t step, int32_t count,
                        uint32_t address) {
  const int32_t dim_tiles = arguments().job.split.dim_tiles;
  for (int32_t i = 0; i < count; ++i) {
    for (int32_t part = 0; part < dim_tiles; ++part, address += kTileBytes) {
      noc_async_read(dram_tile(operand, (first + i * step) * dim_tiles + part), address,
                     kTileBytes);
    }
  }
  noc_async_read_barrier();
}

inline void share_keys(const Core& core, int32_t head, Range batch, Line& column) {
  const Split& split = core.split;
  cb_reserve_back(kKeyRing, kBatchTiles * split.dim_tiles);
  const uint32_t address = get_write_ptr(kKeyRing);
  if (column.leads()) {
    const int32_t key_head = head / split.heads_per_key_head;
    const int32_t first = key_head * split.num_key_tiles + core.tile_in_strip(batch.begin);
    read_tokens(kKeyOperand, first, split.team_cols, batch.size(), address);
  }
  column.multicast(address, batch.size() * split.dim_tiles * kTileBytes, kKeysWanted, kKeysSent);
  cb_push_back(kKeyRing, kBatchTiles * split.dim_tiles);
}

// The address `count` tiles on in a float32 ring.
inline uint32_t tiles_on(Ring ring, uint32_t address, int32_t count) {
  const auto& state = get_local_cb_interface(ring);
  address += count * kWideTileBytes;
  return address < state.fifo_limit ? address : address - state.fifo_size;
}

// Runs `read` while every core of the row has the band's tiles in its outbox.
template <class Read>
void with_outboxes(int32_t num_strips, Line& row, Read read) {
  cb_wait_front(kOutboxRing, num_strips);
  row.exchange(read);
  for (int32_t strip = 0; strip < num_strips; ++strip) cb_pop_front(kOutboxRing, 1);
}

}  // namespace onchip::tenstorrent
