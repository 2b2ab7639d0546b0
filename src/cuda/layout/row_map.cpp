#include "cuda/layout/row_map.h"

#include <algorithm>
#include <cstdlib>

namespace onchip::cuda {

RowMap::RowMap(const SoftmaxProblem& problem) {
  const int query_dim = problem.x.shape.rank - 2;
  const bool causal = problem.options.causal != Causal::kNone;
  int count = 0;
  for (int dim = 0; dim <= query_dim; ++dim) {
    if (problem.x.shape[dim] == 1) continue;
    dims_[count++] = {.size = problem.x.shape[dim],
                      .step = {.x = problem.x.strides[dim],
                               .y = problem.y.strides[dim],
                               .mask = problem.mask ? problem.mask->strides[dim] : 0,
                               .query = causal && dim == query_dim ? 1 : 0}};
    num_rows_ *= problem.x.shape[dim];
  }
  std::ranges::stable_sort(dims_.begin(), dims_.begin() + count, {},
                           [](const Dim& dim) { return std::abs(dim.step.y); });
  for (int dim = 1; dim < count; ++dim) {
    if (dims_[dim].step == RowPlace{}.moved(dims_[last_].step, dims_[last_].size)) {
      dims_[last_].size *= dims_[dim].size;
    } else {
      dims_[++last_] = dims_[dim];
    }
  }
}

}  // namespace onchip::cuda
