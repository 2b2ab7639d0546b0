// p = softmax(scale * q k^T + mask), written out or folded over the queries.
//
// Writing p sets the time, and scores never leave the chip. The ranks of a cluster split the keys
// and exchange only row maxima and sums:
//
//              | rank 0  | rank 1  | rank 2  |
//   team 0     | 64 x 256 scores, in registers |  <->  maxima and sums  ->  p
//   team 1 ... |         |         |         |
//
// While a row fits, each rank keeps its one tile of keys and each score is computed once. Beyond
// that the keys stream by, and all tiles but a rank's last are computed again. Teams are out of
// step with each other, so one multiplies while another exponentiates and a third stores.
#pragma once

#include "cuda/probs/fold.cuh"
#include "cuda/probs/load.cuh"
#include "cuda/probs/scorer.cuh"
#include "cuda/probs/store.cuh"

namespace onchip::cuda {

template <class Element, ScoreTileKind kKind>
__device__ void write_probs(const ProbsParams& p, const ProbsBlock& block) {
  using S = Scorer<Element, kKind>;
  S scorer(block);
  SpanWriter<Element> writer(block);
  const int num_steps = p.plan.schedule.steps_before(block.rank, p.plan.schedule.key_tiles);
  for (ScoreRounds rounds = block.rounds(); rounds.next();) {
    scorer.begin(rounds);
    if (!scorer.item().exists) {
      scorer.pass_by();
      continue;
    }
    const HeadIndex index(p, scorer.item().head);
    const Interval<int> steps = scorer.steps();
    typename S::Rows whole;
    // Up the loaded steps until `turn` is 0, back down, and on around through the hidden ones.
#pragma unroll 1
    for (int turn = min(steps.begin + 1 - steps.end, 0); turn < num_steps; ++turn) {
      const int step = steps.end - 1 - abs(turn);
      typename S::Tile tile;
      typename S::Rows held;
      const bool visible = step >= steps.begin && scorer.score(tile, step);
      if (visible) scorer.exponentiate(tile, turn <= 0, held, whole);
      if (turn < 0) continue;
      if (turn == 0) scorer.merge_over_cluster(whole);
      float factors[kThreadRows];
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        factors[r] = held[r].factor_in(whole[r], p.rule.rate) * whole[r].reciprocal();
      }
      writer.store(visible, tile.values, factors, index, scorer.place(step < 0 ? step + num_steps : step));
    }
  }
  writer.finish();
}

template <class Element, ScoreTileKind kKind>
__device__ void fold_probs(const ProbsParams& p, const ProbsBlock& block) {
  using S = Scorer<Element, kKind>;
  S scorer(block);
  KeyFolder<S::Tile::kCount> folder(block);
  const Pass pass = p.plan.pass;
  for (ScoreRounds rounds = block.rounds(); rounds.next();) {
    scorer.begin(rounds);
    if (scorer.item().exists) {
      const TilePlace place = scorer.place(0);
      const auto saved = [&](int r) {
        return p.stats + int64_t{scorer.item().head} * place.num_queries + place.query(r);
      };
      typename S::Tile tile;
      typename S::Rows held;
      typename S::Rows whole;
      if (pass == Pass::kFold) {
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r) {
          if (place.query(r) < place.num_queries) ptx::prefetch_l1(saved(r));
        }
      }
      bool visible = false;
#pragma unroll 1
      for (int step = scorer.steps().begin; step < scorer.steps().end; ++step) {
        visible = scorer.score(tile, step);
        if (visible) scorer.exponentiate(tile, true, held, whole);
      }
      if (pass != Pass::kFold) scorer.merge_over_cluster(whole);

      float factors[kThreadRows];
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        typename S::Stats& row = whole[r];
        if (place.query(r) < place.num_queries) {
          if (pass == Pass::kStats && block.rank == 0 && place.lane % kQuadLanes == 0) {
            *saved(r) = {row.peak, row.sum, row.bias};
          } else if (pass == Pass::kFold && visible) {
            const SavedStats found = *saved(r);
            row = {found.peak, found.sum, kKind.general ? found.bias : 0};
          }
        }
        factors[r] = held[r].factor_in(row, p.rule.rate) * row.reciprocal();
      }
      if (pass != Pass::kStats && visible) folder.add(tile.values, factors);
    } else {
      scorer.pass_by();
    }
    if (pass != Pass::kStats && rounds.closes_job()) folder.store({p, rounds.first_head()});
  }
}

template <class Element, size_t kIndex, bool kFolds>
__global__ void __launch_bounds__((kMaxTeams + 1) * kTeamThreads, 1)
    attention_probs(const __grid_constant__ ProbsParams p) {
  constexpr ScoreTileKind kKind = kScoreTileKinds[kIndex];
  const ProbsBlock block(p);
  block.init_barriers();
  if (block.team() == p.plan.schedule.teams) {
    ptx::give_up_registers<32>();
    load_operands(p, block);
    ptx::wait_for_preceding_kernel();
    ptx::release_next_kernel();
  } else {
    ptx::take_registers<160>();
    if constexpr (kFolds) {
      fold_probs<Element, kKind>(p, block);
    } else {
      write_probs<Element, kKind>(p, block);
    }
  }
}

template <class Element, size_t kIndex = 0>
const void* find_probs_kernel(const ScoreTileKind& tile, bool folds) {
  if constexpr (kIndex == kScoreTileKinds.size()) {
    return nullptr;
  } else {
    if (tile != kScoreTileKinds[kIndex]) return find_probs_kernel<Element, kIndex + 1>(tile, folds);
    return reinterpret_cast<const void*>(folds ? &attention_probs<Element, kIndex, true>
                                               : &attention_probs<Element, kIndex, false>);
  }
}

}  // namespace onchip::cuda
