// Host threads, as many as OpenMP allows.
#pragma once

#include <cstdint>
#include <functional>

namespace onchip {

// Calls body(begin, end) on disjoint ranges that cover [0, count). `item_work` is the rough number
// of elements that one item touches: a small job stays on the calling thread.
void parallel_for(int64_t count, int64_t item_work,
                  const std::function<void(int64_t begin, int64_t end)>& body);

}  // namespace onchip
