// Each row is read once, worked on in cache and written once.
#include "cpu/softmax.h"

#include "core/parallel.h"
#include "cpu/float_rows.h"

namespace onchip::cpu {
namespace {

// Where adjacent elements belong to different rows, those rows go together, column by column.
constexpr int64_t kInterleavedRows = 32;

bool interleaves_rows(const Matrix& matrix) {
  return matrix.row_stride == 1 && matrix.col_stride != 1 && matrix.rows > 1;
}

void load_rows(const Kernels& kernels, const Matrix& x, int64_t first, int64_t count,
               const FloatRows& rows) {
  if (!interleaves_rows(x)) {
    for (int64_t i = 0; i < count; ++i) kernels.load_row(x, first + i, 0, rows[i]);
    return;
  }
  std::array<float, kInterleavedRows> column{};
  for (int64_t col = 0; col < x.cols; ++col) {
    kernels.load_row(x.transposed(), col, first, std::span(column).first(count));
    for (int64_t i = 0; i < count; ++i) rows[i][col] = column[i];
  }
}

void store_rows(const Kernels& kernels, const FloatRows& rows, const float* factors,
                const Matrix& y, int64_t first, int64_t count) {
  if (!interleaves_rows(y)) {
    for (int64_t i = 0; i < count; ++i) kernels.store_row(rows[i], factors[i], y, first + i, 0);
    return;
  }
  std::array<float, kInterleavedRows> column{};
  for (int64_t col = 0; col < y.cols; ++col) {
    for (int64_t i = 0; i < count; ++i) column[i] = rows[i][col] * factors[i];
    kernels.store_row(std::span(column).first(count), 1, y.transposed(), col, first);
  }
}

}  // namespace

void softmax(const SoftmaxProblem& problem) {
  const Kernels& kernels = *cpu::kernels();
  const Matrix shape = matrix_at(problem.x, 0);
  const bool interleaved = interleaves_rows(shape) || interleaves_rows(matrix_at(problem.y, 0));
  const int64_t block = interleaved ? std::min(kInterleavedRows, shape.rows) : 1;
  const int64_t num_blocks = ceil_div(shape.rows, block);

  parallel_for(
      num_matrices(problem.x) * num_blocks, block * shape.cols, [&](int64_t task, int64_t end) {
        const FloatRows rows(block, shape.cols);
        std::array<float, kInterleavedRows> factors{};
        for (int64_t index = task / num_blocks, first = task % num_blocks * block; task < end;
             ++index, first = 0) {
          const Matrix x = matrix_at(problem.x, index);
          const Matrix y = matrix_at(problem.y, index);
          const std::optional<Matrix> mask = matrix_at(problem.mask, index);
          for (; first < x.rows && task < end; first += block, ++task) {
            const int64_t count = std::min(block, x.rows - first);
            load_rows(kernels, x, first, count, rows);
            for (int64_t query = first; query < first + count; ++query) {
              factors[query - first] =
                  kernels.to_weights({rows[query - first],
                                      visible_keys(problem.options, query, x.rows, x.cols),
                                      query,
                                      mask,
                                      problem.options,
                                      {address_to_prefetch(x, query + 1, rows),
                                       address_to_prefetch(y, query, rows), size_of(x.dtype)}});
            }
            store_rows(kernels, rows, factors.data(), y, first, count);
          }
        }
      });
}

}  // namespace onchip::cpu
