#include "formats/reshape.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/parallel.h"
#include "formats/codes.h"
#include "formats/grouping.h"

namespace onchip::formats {
namespace {

// `count` rows, and where they start in each weight.
struct Rows {
  int64_t from, to, count;
  int64_t step = 1;  // in the target

  [[nodiscard]] int64_t target(int64_t i) const { return to + i * step; }
};

template <class T>
void copy_elements(const void* from, void* to, Rows rows) {
  for (int64_t i = 0; i < rows.count; ++i)
    static_cast<T*>(to)[rows.target(i)] = static_cast<const T*>(from)[rows.from + i];
}

// The target may have wider scales, and zero points where the source is symmetric.
void copy_tables(const PlainWeight& from, int64_t from_group, const PlainWeight& to,
                 int64_t to_group, const Rows& rows) {
  for (int64_t i = 0; i < rows.count; ++i) {
    if (to.spec().shift == Shift::kZeroPoints) {
      to.set_zero(to_group, rows.target(i), from.zero(from_group, rows.from + i));
    } else if (to.spec().shift == Shift::kRealOffsets) {
      to.offsets(to_group)[rows.target(i)] = from.offset(from_group, rows.from + i);
    }
  }
  const DType dtype = from.spec().scale_dtype;
  if (dtype == to.spec().scale_dtype) {
    const auto copy = size_of(dtype) == 2 ? copy_elements<uint16_t> : copy_elements<uint32_t>;
    return copy(from.scales(from_group), to.scales(to_group), rows);
  }
  for (int64_t i = 0; i < rows.count; ++i) {
    store_real(to.scales(to_group), to.spec().scale_dtype, rows.target(i),
               load_real(from.scales(from_group), dtype, rows.from + i));
  }
}

void copy_rows(const PlainWeight& from, const PlainWeight& to, const Rows& rows) {
  parallel_for(ceil_div(to.spec().k, kNibblesPerWord), rows.count, [&](int64_t begin, int64_t end) {
    for (int64_t word = begin; word < end; ++word)
      copy_elements<uint32_t>(from.codes(word), to.codes(word), rows);
  });
  parallel_for(to.spec().num_groups, rows.count, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) copy_tables(from, group, to, group, rows);
  });
}

Grouping grouping_of(const PlainWeight& weight) {
  return {{weight.group_starts().begin(), weight.group_starts().end()},
          {weight.order().begin(), weight.order().end()}};
}

Status check_joinable(const char* op, const PlainWeight& first, const PlainWeight& part,
                      size_t index) {
  const auto refusal = [&](const char* need) {
    return invalid_value(op, ": weight 0 is ", first.spec(), " and weight ", index, " is ",
                         part.spec(), "; ", need);
  };
  if (part.spec().k != first.spec().k) return refusal("all need the same K");
  if (!std::ranges::equal(part.group_starts(), first.group_starts()) ||
      !std::ranges::equal(part.order(), first.order())) {
    return refusal("all need the same group size and g_idx, so multiply by these apart");
  }
  if ((part.spec().shift == Shift::kRealOffsets) != (first.spec().shift == Shift::kRealOffsets)) {
    return refusal("all or none must have real offsets, so multiply by these apart");
  }
  return Status::ok();
}

// Keeps the groups that have an input from `begin` up to `end`.
PlainWeight select_inputs(const PlainWeight& whole, int64_t begin, int64_t end) {
  const WeightSpec& spec = whole.spec();
  Grouping grouping{.starts = {0}, .order = {}};
  std::vector<int32_t> positions;
  std::vector<int64_t> groups;
  for (int64_t group = 0; group < spec.num_groups; ++group) {
    for (int32_t p = whole.group_starts()[group]; p < whole.group_starts()[group + 1]; ++p) {
      if (whole.input_at(p) < begin || whole.input_at(p) >= end) continue;
      positions.push_back(p);
      grouping.order.push_back(static_cast<int32_t>(whole.input_at(p) - begin));
    }
    if (std::ssize(positions) == grouping.starts.back()) continue;
    grouping.starts.push_back(static_cast<int32_t>(positions.size()));
    groups.push_back(group);
  }
  if (std::ranges::is_sorted(grouping.order)) grouping.order.clear();

  PlainWeight part = grouped_weight(spec.n, grouping, spec.scale_dtype, spec.shift);
  gather_codes(whole.codes(0), positions, spec.n, part.codes(0));
  parallel_for(std::ssize(groups), spec.n, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) copy_tables(whole, groups[i], part, i, {0, 0, spec.n});
  });
  return part;
}

// A weight of zeros with room for the rows of all the parts.
Status make_joined(const char* op, std::span<const PlainWeight> parts, PlainWeight& weight) {
  WeightSpec spec = parts[0].spec();
  for (size_t index = 1; index < parts.size(); ++index) {
    ONCHIP_TRY(check_joinable(op, parts[0], parts[index], index));
    const WeightSpec& part = parts[index].spec();
    spec.n += part.n;
    if (part.scale_dtype != spec.scale_dtype) spec.scale_dtype = DType::kFloat32;
    if (part.shift == Shift::kZeroPoints) spec.shift = Shift::kZeroPoints;
  }
  ONCHIP_TRY(check_weight_dims(op, spec.n, spec.k));
  weight = grouped_weight(spec.n, grouping_of(parts[0]), spec.scale_dtype, spec.shift);
  return Status::ok();
}

}  // namespace

Status interleave_weights(const PlainWeight& gate, const PlainWeight& up, PlainWeight& weight) {
  const int64_t n = gate.spec().n;
  if (up.spec().n != n) {
    return invalid_value("interleave: gate has N = ", n, " and up has N = ", up.spec().n,
                         "; both need the same");
  }
  ONCHIP_TRY(make_joined("interleave", std::array{gate, up}, weight));
  copy_rows(gate, weight, {.from = 0, .to = 0, .count = n, .step = 2});
  copy_rows(up, weight, {.from = 0, .to = 1, .count = n, .step = 2});
  return Status::ok();
}

Status concat_weights(std::span<const PlainWeight> parts, PlainWeight& weight) {
  if (parts.empty()) return invalid_value("concat: there are no weights; pass at least one");
  ONCHIP_TRY(make_joined("concat", parts, weight));
  int64_t row = 0;
  for (const PlainWeight& part : parts) {
    copy_rows(part, weight, {.from = 0, .to = row, .count = part.spec().n});
    row += part.spec().n;
  }
  return Status::ok();
}

Status shard_weight(const PlainWeight& whole, int dim, int64_t index, int64_t count,
                    PlainWeight& weight) {
  const WeightSpec& spec = whole.spec();
  if (dim < -2 || dim > 1) return invalid_value("shard: dim is ", dim, "; pass 0 for N or 1 for K");
  if (index < 0 || index >= count) {
    return invalid_value("shard: index is ", index, " and count is ", count,
                         "; pass 0 <= index < count");
  }
  const bool cuts_inputs = dim % 2 != 0;
  const int64_t total = cuts_inputs ? spec.k : spec.n;
  if (total % count != 0) {
    return invalid_value("shard: count is ", count, ", which does not divide ",
                         cuts_inputs ? "K = " : "N = ", total, "; pass one that does");
  }
  const int64_t size = total / count;
  if (cuts_inputs) {
    weight = select_inputs(whole, index * size, (index + 1) * size);
  } else {
    weight = grouped_weight(size, grouping_of(whole), spec.scale_dtype, spec.shift);
    copy_rows(whole, weight, {.from = index * size, .to = 0, .count = size});
  }
  return Status::ok();
}

}  // namespace onchip::formats
