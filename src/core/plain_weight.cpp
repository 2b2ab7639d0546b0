#include "core/plain_weight.h"

#include "core/host_buffer.h"

namespace onchip {

std::ostream& operator<<(std::ostream& out, const WeightSpec& spec) {
  out << '[' << spec.n << ", " << spec.k << "] in " << spec.num_groups
      << (spec.num_groups == 1 ? " group, " : " groups, ") << spec.scale_dtype << " scales, ";
  switch (spec.shift) {
    case Shift::kSymmetric:
      out << "symmetric";
      break;
    case Shift::kZeroPoints:
      out << "zero points";
      break;
    case Shift::kRealOffsets:
      out << "real offsets";
      break;
  }
  return out << (spec.permuted ? ", act-order" : "");
}

PlainWeight::PlainWeight(const WeightSpec& spec)
    : spec_(spec),
      sections_(sections_of(spec)),
      owned_(allocate_host(sections_.end)),
      data_(owned_.get()) {}

PlainWeight::PlainWeight(const WeightSpec& spec, void* data)
    : spec_(spec), sections_(sections_of(spec)), data_(static_cast<std::byte*>(data)) {}

int64_t PlainWeight::size_bytes(const WeightSpec& spec) { return sections_of(spec).end; }

PlainWeight::Sections PlainWeight::sections_of(const WeightSpec& spec) {
  int64_t shift_words = 0;
  if (spec.shift == Shift::kZeroPoints) shift_words = ceil_div(spec.n, kNibblesPerWord);
  if (spec.shift == Shift::kRealOffsets) shift_words = spec.n;

  Sections at{};
  at.scales = 4 * ceil_div(spec.k, kNibblesPerWord) * spec.n;
  at.shifts = at.scales + round_up(spec.num_groups * spec.n * size_of(spec.scale_dtype), 4);
  at.starts = at.shifts + 4 * spec.num_groups * shift_words;
  at.order = at.starts + 4 * (spec.num_groups + 1);
  at.end = at.order + (spec.permuted ? 4 * spec.k : 0);
  return at;
}

}  // namespace onchip
