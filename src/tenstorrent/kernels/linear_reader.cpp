// Brings the compute kernel x, its blocks of weights, and the parts of K that it adds up.
#include "linear_job.h"
#include "reading.h"

namespace onchip::tenstorrent {

void read_blocks(const Core& core, int32_t head, int32_t strip, Range batch) {
  const uint32_t num_bytes = block_bytes(core.job.runs_per_block);
  // A strip past N repeats the last one, to keep step with its column.
  const int32_t tile =
      Range{0, core.job.num_output_tiles - 1}.clamp(output_tile_of(core, head, strip));
  cb_reserve_back(kBlockRing, kBatchTiles);
  uint32_t address = get_write_ptr(kBlockRing);
  for (int32_t block = batch.begin; block < batch.end; ++block, address += kWideTileBytes) {
    const int32_t page = tile * core.split.num_key_tiles + core.tile_in_strip(block);
    noc_async_read(dram_tile(kBlockOperand, page, num_bytes), address, num_bytes);
  }
  noc_async_read_barrier();
  cb_push_back(kBlockRing, kBatchTiles);
}

void gather_parts(const Core& core, QueryBand band, Line& row) {
  with_outboxes(band.strips.size(), row, [&] {
    for_each_own_sum(core, band, [&](int32_t strip) {
      const uint32_t from =
          tiles_on(kOutboxRing, get_read_ptr(kOutboxRing), strip - band.strips.begin);
      for (int32_t place = 0; place < row.size(); ++place) {
        cb_reserve_back(kInboxRing, 1);
        noc_async_read(row.address_at(place, from), get_write_ptr(kInboxRing), kWideTileBytes);
        noc_async_read_barrier();
        cb_push_back(kInboxRing, 1);
      }
    });
  });
}

}  // namespace onchip::tenstorrent

void kernel_main() {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
  Line row = Line::row_of(core);
  Line column = Line::column_of(core);
  core.for_each_band([&](QueryBand band) {
    core.for_each_batch([&](Range batch) {
      share_keys(core, band.head, batch, column);
      for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) {
        read_blocks(core, band.head, strip, batch);
      }
    });
    gather_parts(core, band, row);
  });
  noc_async_atomic_barrier();
}
