// The C API's fusions, from tuples of their fields in order.
#pragma once

#include "binding/calls.h"

namespace onchip::binding {

// The struct points at the views, so this stays where it is. An empty tuple means no fusions.
class LinearFusionViews {
 public:
  explicit LinearFusionViews(const nb::tuple& fields) {
    if (fields.empty()) return;
    fusions_ = {norm_.emplace(fields[0]).get(), nb::cast<double>(fields[1]),
                residual_.emplace(fields[2]).get(), nb::cast<int32_t>(fields[3])};
  }
  LinearFusionViews(const LinearFusionViews&) = delete;

  [[nodiscard]] const onchip_linear_fusions* get() const { return &fusions_; }

 private:
  std::optional<View> norm_;
  std::optional<View> residual_;
  onchip_linear_fusions fusions_{};
};

class AttentionFusionViews {
 public:
  explicit AttentionFusionViews(const nb::tuple& fields)
      : views_{View(fields[0]), View(fields[1]), View(fields[2]), View(fields[3]), View(fields[5])},
        fusions_{views_[0].get(),
                 views_[1].get(),
                 views_[2].get(),
                 views_[3].get(),
                 nb::cast<double>(fields[4]),
                 views_[4].get(),
                 nb::cast<double>(fields[6])} {}
  AttentionFusionViews(const AttentionFusionViews&) = delete;

  [[nodiscard]] const onchip_attention_fusions* get() const { return &fusions_; }

 private:
  std::array<View, 5> views_;
  onchip_attention_fusions fusions_;
};

}  // namespace onchip::binding
