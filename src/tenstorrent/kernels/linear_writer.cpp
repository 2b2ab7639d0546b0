// Sends the float32 sums to DRAM.
#include "dram.h"
#include "linear_job.h"

void kernel_main() {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
  core.for_each_band([&](QueryBand band) {
    const int32_t first_page =
        band.head / core.split.heads_per_key_head * core.job.num_output_tiles;
    for_each_own_sum(core, band, [&](int32_t strip) {
      const int32_t page = first_page + output_tile_of(core, band.head, strip);
      cb_wait_front(kSumRing, 1);
      noc_async_write(get_read_ptr(kSumRing), dram_tile(kOutput, page, kWideTileBytes),
                      kWideTileBytes);
      noc_async_write_barrier();
      cb_pop_front(kSumRing, 1);
    });
  });
}
