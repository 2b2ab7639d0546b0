// Sends probabilities to DRAM, a batch at a time.
#include "dram.h"

namespace onchip::tenstorrent {

void write_batch(const Core& core, int32_t head, int32_t strip, Range batch) {
  cb_wait_front(kOutputRing, kBatchTiles);
  uint32_t address = get_read_ptr(kOutputRing);
  for (int32_t tile = batch.begin; tile < batch.end; ++tile, address += kTileBytes) {
    noc_async_write(address, dram_tile(kOutput, core.page_of(head, strip, tile)), kTileBytes);
  }
  noc_async_write_barrier();
  cb_pop_front(kOutputRing, kBatchTiles);
}

}  // namespace onchip::tenstorrent

void kernel_main() {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
  core.for_each_band([&](QueryBand band) {
    core.for_each_batch([&](Range batch) {
      for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) {
        write_batch(core, band.head, strip, batch);
      }
    });
  });
}
