// softmax(scale * scores + mask), where the scores are K Q^T or are read.
//
// A band takes two sweeps over the core's keys. The first exponentiates each batch against the
// largest score so far, and holds the result in L1 with that maximum. The row's cores then exchange
// maxima and sums, and the second sweep has only to multiply:
//
//   scores -> maximum -> exponentials, sum -> L1 ---------------------> times a factor -> writer
//                                       '-> outbox ~ reader ~ inbox -> merge -'
//
// Where a strip is too wide to be held, the second sweep makes the scores again. Scores and
// statistics are float32 throughout, and tiles that no query of the strip sees are not computed.
#include "tile_moves.h"

#ifdef TRISC_MATH
#include "scores_vectors.h"
#endif

namespace onchip::tenstorrent {

// One strip's tiles of one batch.
struct Step {
  int32_t strip;
  int32_t place_in_band;
  Range batch;
  Range visible;  // these are in the registers, from the first on
};

void multiply(const Core& core, const Step& step) {
  const int32_t dim_tiles = core.split.dim_tiles;
  reconfig_data_format_srca(kQueryRing);
  mm_init_short(kKeyRing, kQueryRing);
  for (int32_t slot = 0; slot < step.visible.size(); ++slot) {
    const int32_t keys = (step.visible.begin - step.batch.begin + slot) * dim_tiles;
    const int32_t queries = step.place_in_band * dim_tiles;
    for (int32_t part = 0; part < dim_tiles; ++part) {
      matmul_tiles(kKeyRing, kQueryRing, keys + part, queries + part, slot, /*transpose*/ 0);
    }
  }
}

void hide_edges(const Core& core, const Step& step, int32_t slot) {
  const int32_t key = core.tile_in_strip(step.visible.begin + slot) * kTileSide;
  const int32_t query = core.strip_in_head(step.strip) * kTileSide;
  const int32_t begin = core.job.first_begin + query - key;
  const int32_t end = core.job.first_end + query - key;
  const int32_t num_keys = core.job.num_keys - key;
  if (begin > 1 - kTileSide || end < kTileSide || num_keys < kTileSide) {
    ON_VECTORS(hide_edges(slot, begin, end, num_keys));
  }
}

[[gnu::noinline]] void make_scores(const Core& core, const Step& step) {
  const Job& job = core.job;
  if (core.split.dim_tiles != 0) {
    multiply(core, step);
  } else {
    take(kInputRing, 0, step.visible.size());
    drop_padding(kInputRing, step.visible.size());
  }
  for (int32_t slot = 0; slot < step.visible.size(); ++slot) {
    ON_VECTORS(scale(slot, job.scale));
    if (job.softcap != 0) ON_VECTORS(cap(slot, job.softcap, job.inverse_softcap));
    if (job.num_masks != 0) {
      take(kMaskRing, kSpareSlot);
      ON_VECTORS(add_mask(slot));
    }
    hide_edges(core, step, slot);
  }
  if (job.num_masks != 0) drop_padding(kMaskRing, step.visible.size());
}

[[gnu::noinline]] void weigh(int32_t num_tiles) { ON_VECTORS(weigh(num_tiles)); }

void fold(const Core& core, const Step& step) {
  const int32_t num_tiles = step.visible.size();
  tile_regs_acquire();
  if (step.batch.begin == 0) {
    ON_VECTORS(clear_stats());
  } else {
    take(kStatsRing, kStatsSlot);
  }
  if (num_tiles != 0) {
    make_scores(core, step);
    ON_VECTORS(raise_peak(num_tiles));
    weigh(num_tiles);
    ON_VECTORS(add_to_sum());
  }
  tile_regs_commit();

  tile_regs_wait();
  give(core.is_last(step.batch) ? kOutboxRing : kStatsRing, kStatsSlot);
  if (core.split.holds && num_tiles != 0) {
    give(kHistoryRing, kStatsSlot);
    give(kWeightRing, 0, num_tiles);
  }
  tile_regs_release();
}

// Hidden tiles are packed from the register after the visible ones, which holds zeros.
void give_output(const Step& step) {
  pack_reconfig_data_format(kOutputRing);
  reserve(kOutputRing, kBatchTiles);
  for (int32_t tile = step.batch.begin; tile < step.batch.end; ++tile) {
    const bool seen = tile >= step.visible.begin && tile < step.visible.end;
    pack_tile(seen ? tile - step.visible.begin : step.visible.size(), kOutputRing);
  }
  cb_push_back(kOutputRing, kBatchTiles);
}

void emit(const Core& core, const Step& step) {
  const int32_t num_tiles = step.visible.size();
  tile_regs_acquire();
  take(step.batch.begin == 0 ? kInboxRing : kStatsRing, kStatsSlot);
  if (step.batch.begin == 0) ON_VECTORS(merge_stats(core.split.team_cols));
  if (num_tiles != 0) {
    if (core.split.holds) {
      take(kHistoryRing, kSpareSlot);
      take(kWeightRing, 0, num_tiles);
    } else {
      make_scores(core, step);
      weigh(num_tiles);
    }
    ON_VECTORS(normalize(num_tiles, core.split.holds));
  }
  if (num_tiles < step.batch.size()) ON_VECTORS(fill_with_zeros(num_tiles));
  tile_regs_commit();

  tile_regs_wait();
  if (!core.is_last(step.batch)) give(kStatsRing, kStatsSlot);
  give_output(step);
  tile_regs_release();
}

}  // namespace onchip::tenstorrent

namespace NAMESPACE {
void MAIN {
  using namespace onchip::tenstorrent;
  const Core core = this_core();
  const int32_t query_block = core.split.band_strips * core.split.dim_tiles;
  mm_init(kKeyRing, kQueryRing, kOutputRing);
  core.for_each_band([&](QueryBand band) {
    if (query_block != 0) cb_wait_front(kQueryRing, query_block);
    const auto step = [&](int32_t strip, Range batch) {
      return Step{strip, strip - band.strips.begin, batch, core.visible(strip, batch)};
    };
    sweep(core, band, /*needs_keys*/ true,
          [&](int32_t strip, Range batch) { fold(core, step(strip, batch)); });
    sweep(core, band, /*needs_keys*/ !core.split.holds,
          [&](int32_t strip, Range batch) { emit(core, step(strip, batch)); });
    if (query_block != 0) cb_pop_front(kQueryRing, query_block);
  });
}
}  // namespace NAMESPACE
