// A wide row on a device without clusters. It is cut into slices, and thread i of a block receives
// the stats of slice i.
//
// Each slice has a block, and two launches relay the stats through y. In place y has no room for
// them, so one block takes the slices in turn. It runs the same sums, and so gives the same bits.
#pragma once

#include "cuda/softmax/params.h"

namespace onchip::cuda {

template <class Share>
__device__ void send_to_slices(const SoftmaxPlan& plan, const Share& share, int slice,
                               const typename Share::Stats& stats) {
  if (threadIdx.x >= plan.num_slices) return;
  *share.inbox_of(threadIdx.x * blockDim.x + slice) = {stats.peak, stats.sum, stats.bias, 0};
}

template <class Share>
__device__ typename Share::Stats receive_from_slice(const SoftmaxParams& p, const Share& share,
                                                    int slice) {
  if (p.relay != Relay::kReceive || threadIdx.x >= p.plan.num_slices) return {};
  const float4 message = *share.inbox_of(slice * blockDim.x + threadIdx.x);
  return {message.x, message.y, message.z};
}

// `measure(first)` gives the thread's stats from a chunk on, and holds the last chunk.
// `write(whole, holds_last)` stores all chunks.
template <class Team, class Share, class Measure, class Write>
__device__ void run_slices(const SoftmaxParams& p, const Team& team, Share& share, Measure measure,
                           Write write) {
  const Interval<int> slices = team.slices();
  const bool takes_turns = slices.size() > 1;
  typename Share::Stats received = receive_from_slice(p, share, slices.begin);
  typename Share::Stats whole;
  // A turn after the last slice's does what the receiving launch would.
#pragma unroll 1
  for (int turn = slices.begin;; ++turn) {
    const bool receives = p.relay == Relay::kReceive || turn == slices.end;
    share.move_to(team.member(min(turn, slices.end - 1)));
    const auto own = measure(receives ? p.plan.num_chunks - 1 : 0);
    whole = team.merge(receives ? received : own);
    if (receives || !takes_turns) break;
    if (threadIdx.x == turn) received = whole;
    __syncthreads();  // the inbox has been read
  }
  if (p.relay == Relay::kSend) return send_to_slices(p.plan, share, slices.begin, whole);
#pragma unroll 1
  for (int slice = slices.end - 1; slice >= slices.begin; --slice) {
    share.move_to(team.member(slice));
    write(whole, slice == slices.end - 1);
  }
}

}  // namespace onchip::cuda
