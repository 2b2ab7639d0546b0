// Brings the compute kernel its operands, and the statistics of the other cores in its row.
//
// Only a team's first column reads Q from DRAM, and only its first row K; the others receive them.
// A ring that is filled in blocks always advances by a whole one, so that no block wraps around and
// every core of a line has it at the same address.
#include "line.h"

namespace onchip::tenstorrent {

// Reads the tiles of each token tile in `range`, which are consecutive pages.
template <class FirstPage>
void read_tokens(Operand operand, Range range, int32_t dim_tiles, uint32_t address,
                 FirstPage first_page) {
  for (int32_t i = range.begin; i < range.end; ++i) {
    for (int32_t part = 0; part < dim_tiles; ++part, address += kTileBytes) {
      noc_async_read(dram_tile(operand, first_page(i) + part), address, kTileBytes);
    }
  }
  noc_async_read_barrier();
}

void share_queries(const Core& core, QueryBand band, Line& row) {
  const Split& split = core.split;
  cb_reserve_back(kQueryRing, split.band_strips * split.dim_tiles);
  const uint32_t address = get_write_ptr(kQueryRing);
  if (row.leads()) {
    read_tokens(kRowOperand, band.strips, split.dim_tiles, address, [&](int32_t strip) {
      return (band.head * split.num_strips + core.strip_in_head(strip)) * split.dim_tiles;
    });
  }
  const uint32_t num_bytes = band.strips.size() * split.dim_tiles * kTileBytes;
  if (num_bytes != 0) row.multicast(address, num_bytes, kQueriesWanted, kQueriesSent);
  cb_push_back(kQueryRing, split.band_strips * split.dim_tiles);
}

void share_keys(const Core& core, int32_t head, Range batch, Line& column) {
  const Split& split = core.split;
  cb_reserve_back(kKeyRing, kBatchTiles * split.dim_tiles);
  const uint32_t address = get_write_ptr(kKeyRing);
  if (column.leads()) {
    const int32_t key_head = head / core.job.heads_per_key_head;
    read_tokens(kKeyOperand, batch, split.dim_tiles, address, [&](int32_t tile) {
      return (key_head * split.num_key_tiles + core.tile_in_strip(tile)) * split.dim_tiles;
    });
  }
  column.multicast(address, batch.size() * split.dim_tiles * kTileBytes, kKeysWanted, kKeysSent);
  cb_push_back(kKeyRing, kBatchTiles * split.dim_tiles);
}

// Tiles of x or of a mask.
void read_batch(const Core& core, Operand operand, Ring ring, uint32_t tile_bytes, int32_t head,
                int32_t strip, Range tiles) {
  cb_reserve_back(ring, kBatchTiles);
  uint32_t address = get_write_ptr(ring);
  for (int32_t tile = tiles.begin; tile < tiles.end; ++tile, address += tile_bytes) {
    const int32_t page = core.page_of(head, strip, tile);
    noc_async_read(dram_tile(operand, page, tile_bytes), address, tile_bytes);
  }
  noc_async_read_barrier();
  cb_push_back(ring, kBatchTiles);
}

void feed_sweep(const Core& core, QueryBand band, Line& column) {
  const Job& job = core.job;
  const bool multiplies = core.split.dim_tiles != 0;
  core.for_each_batch([&](Range batch) {
    if (multiplies) share_keys(core, band.head, batch, column);
    for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) {
      const Range tiles = core.visible(strip, batch);
      if (tiles.size() == 0) continue;
      if (!multiplies)
        read_batch(core, kRowOperand, kInputRing, kTileBytes, band.head, strip, tiles);
      if (job.num_masks == 0) continue;
      const int32_t mask = band.head / job.heads_per_mask % job.num_masks;
      read_batch(core, kMaskOperand, kMaskRing, kWideTileBytes, mask, strip, tiles);
    }
  });
}

// The address `count` tiles on in a float32 ring.
uint32_t tiles_on(Ring ring, uint32_t address, int32_t count) {
  const auto& state = get_local_cb_interface(ring);
  address += count * kWideTileBytes;
  return address < state.fifo_limit ? address : address - state.fifo_size;
}

// Each strip's inbox tile gets the statistics of every core in the row, in their order.
void gather_stats(int32_t num_strips, Line& row) {
  cb_wait_front(kOutboxRing, num_strips);
  cb_reserve_back(kInboxRing, num_strips);
  row.exchange([&] {
    for (int32_t strip = 0; strip < num_strips; ++strip) {
      const uint32_t from = tiles_on(kOutboxRing, get_read_ptr(kOutboxRing), strip);
      const uint32_t to = tiles_on(kInboxRing, get_write_ptr(kInboxRing), strip);
      for (int32_t place = 0; place < row.size(); ++place) {
        noc_async_read(row.address_at(place, from), to + place * kStatsBytes, kStatsBytes);
      }
    }
    noc_async_read_barrier();
  });
  for (int32_t strip = 0; strip < num_strips; ++strip) {
    cb_pop_front(kOutboxRing, 1);
    cb_push_back(kInboxRing, 1);
  }
}

}  // namespace onchip::tenstorrent

void kernel_main() {
  using namespace onchip::tenstorrent;
  const Core core(arguments().job, arguments().x, arguments().y);
  Line row = Line::row_of(core);
  Line column = Line::column_of(core);
  core.for_each_band([&](QueryBand band) {
    if (core.split.dim_tiles != 0) share_queries(core, band, row);
    feed_sweep(core, band, column);
    gather_stats(band.strips.size(), row);
    if (!core.split.holds) feed_sweep(core, band, column);
  });
  noc_async_atomic_barrier();
}
