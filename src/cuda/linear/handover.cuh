// When the next kernel may start.
//
// Its blocks go wherever there is room. An SM that holds none of our blocks takes two of them while
// another gets none, and every later kernel inherits the imbalance. Hence three cases:
//
//   kAtStart  A short kernel on half of every SM releases at once, while all its blocks are there.
//   kByClock  A long one waits, so that the next one's first loads fill the pause at its own end.
//             Its blocks advance unevenly, so they release by the clock, and none ends until the
//             newcomers are placed.
//   kAtEnd    Any other grid lets the next kernel start on an empty device.
//
// A late launch can still double blocks up. A long kernel's block that finds a twin on its SM does
// not release, so the device drains once and the imbalance ends there.
#pragma once

#include "cuda/linear/block.cuh"

namespace onchip::cuda {

// Set from a block's start until its clock starts. Only a hint: no result depends on it.
constexpr int kNumSmMarks = 256;
static __device__ uint32_t sm_marks[kNumSmMarks];

class Handover {
 public:
  // For the producer, as it begins: not 0 if a twin came first.
  __device__ static uint32_t mark_sm(const LinearPlan& plan) {
    return plan.release == Release::kByClock ? atomicExch(sm_mark(), 1) : 0;
  }

  // For the consumers, as they begin. The producer cannot tell: it may still be filling the ring.
  __device__ static void start_clock(const LinearPlan& plan, const Block& block) {
    if (plan.release != Release::kByClock || threadIdx.x != 0) return;
    *block.start_time() = now_ns();
    block.clock_started().arrive();
  }

  __device__ Handover(const LinearPlan& plan, const Block& block, uint32_t twin) : plan_(plan) {
    if (plan.release != Release::kByClock) return;
    block.clock_started().wait(0);
    start_ns_ = *block.start_time();
    __stcg(sm_mark(), 0U);
    by_clock_ = twin == 0;
  }

  __device__ void release_if_due() const {
    if (by_clock_ && now_ns() - start_ns_ >= plan_.release_ns) ptx::release_next_kernel();
  }

  __device__ void hold() const {
    if (!by_clock_) return;
#pragma unroll 1
    while (now_ns() - start_ns_ < plan_.hold_ns) {
      release_if_due();
      __nanosleep(100);
    }
    ptx::release_next_kernel();
  }

 private:
  __device__ static uint32_t now_ns() { return isa::get_sreg_globaltimer_lo(); }
  __device__ static uint32_t* sm_mark() { return sm_marks + isa::get_sreg_smid() % kNumSmMarks; }

  const LinearPlan& plan_;
  uint32_t start_ns_ = 0;
  bool by_clock_ = false;
};

}  // namespace onchip::cuda
