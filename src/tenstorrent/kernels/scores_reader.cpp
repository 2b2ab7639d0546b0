// Brings the compute kernel its operands, and the statistics of the other cores in its row.
//
// Only a team's first column reads Q from DRAM, and only its first row K; the others receive them.
#include "reading.h"

namespace onchip::tenstorrent {

void share_queries(const Core& core, QueryBand band, Line& row) {
  const Split& split = core.split;
  cb_reserve_back(kQueryRing, split.band_strips * split.dim_tiles);
  const uint32_t address = get_write_ptr(kQueryRing);
  if (row.leads()) {
    const int32_t first = band.head * split.num_strips + core.strip_in_head(band.strips.begin);
    read_tokens(kRowOperand, first, split.team_rows, band.strips.size(), address);
  }
  const uint32_t num_bytes = band.strips.size() * split.dim_tiles * kTileBytes;
  if (num_bytes != 0) row.multicast(address, num_bytes, kQueriesWanted, kQueriesSent);
  cb_push_back(kQueryRing, split.band_strips * split.dim_tiles);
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
      if (!multiplies) {
        read_batch(core, kRowOperand, kInputRing, kTileBytes, band.head, strip, tiles);
      }
      if (job.num_masks == 0) continue;
      const int32_t mask = band.head / job.heads_per_mask % job.num_masks;
      read_batch(core, kMaskOperand, kMaskRing, kWideTileBytes, mask, strip, tiles);
    }
  });
}

// Each strip's inbox tile gets the statistics of every core in the row, in their order.
void gather_stats(int32_t num_strips, Line& row) {
  cb_reserve_back(kInboxRing, num_strips);
  with_outboxes(num_strips, row, [&] {
    for (int32_t strip = 0; strip < num_strips; ++strip) {
      const uint32_t from = tiles_on(kOutboxRing, get_read_ptr(kOutboxRing), strip);
      const uint32_t to = tiles_on(kInboxRing, get_write_ptr(kInboxRing), strip);
      for (int32_t place = 0; place < row.size(); ++place) {
        noc_async_read(row.address_at(place, from), to + place * kStatsBytes, kStatsBytes);
      }
    }
    noc_async_read_barrier();
  });
  for (int32_t strip = 0; strip < num_strips; ++strip) cb_push_back(kInboxRing, 1);
}

}  // namespace onchip::tenstorrent

void kernel_main() {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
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
