// y = x * dequantize(w)^T, with K split over the cores of a row.
//
//   4-bit block -> bfloat16 tiles in L1 -> times x -> float32 part -> outbox
//                                                  ~ reader ~ inbox -> sum -> writer
//
// Parts are added in the order of their cores, so a split always gives the same bits.
#include "linear_job.h"
#include "tile_moves.h"

#ifdef TRISC_MATH
#include "linear_vectors.h"
#endif

namespace onchip::tenstorrent {

void dequantize(const Core& core, Range batch) {
  for (int32_t block = batch.begin; block < batch.end; ++block) {
    tile_regs_acquire();
    take(kBlockRing, kBlockTiles);
    ON_VECTORS(dequantize(core.job.runs_per_block));
    tile_regs_commit();

    tile_regs_wait();
    give(kWeightRing, 0, kBlockTiles);
    tile_regs_release();
  }
  drop_padding(kBlockRing, batch.size());
}

void accumulate(const Core& core, Range batch) {
  tile_regs_acquire();
  if (batch.begin != 0) take(kPartialRing, 0);
  reconfig_data_format_srca(kWeightRing);
  mm_init_short(kKeyRing, kWeightRing);
  for (int32_t tile = 0; tile < batch.size() * kBlockTiles; ++tile) {
    cb_wait_front(kWeightRing, 1);
    matmul_tiles(kKeyRing, kWeightRing, tile, 0, 0, /*transpose*/ 0);
    cb_pop_front(kWeightRing, 1);
  }
  tile_regs_commit();

  tile_regs_wait();
  give(core.is_last(batch) ? kOutboxRing : kPartialRing, 0);
  tile_regs_release();
}

void add_parts(int32_t num_parts) {
  tile_regs_acquire();
  take(kInboxRing, 0);
  for (int32_t part = 1; part < num_parts; ++part) {
    take(kInboxRing, 1);
    ON_VECTORS(add_second_tile_to_first());
  }
  tile_regs_commit();

  tile_regs_wait();
  give(kSumRing, 0);
  tile_regs_release();
}

}  // namespace onchip::tenstorrent

namespace NAMESPACE {
void MAIN {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
  mm_init(kKeyRing, kWeightRing, kWeightRing);
  core.for_each_band([&](QueryBand band) {
    sweep(core, band, /*needs_keys*/ true, [&](int32_t /*strip*/, Range batch) {
      dequantize(core, batch);
      accumulate(core, batch);
    });
    for_each_own_sum(core, band, [&](int32_t /*strip*/) { add_parts(core.split.team_cols); });
  });
}
}  // namespace NAMESPACE
