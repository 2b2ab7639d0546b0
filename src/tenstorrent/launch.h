// One program on the chip: its limits, its plan, and the trip there and back.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/status.h"
#include "tenstorrent/plan/plan.h"

namespace onchip::tenstorrent {

// A buffer in DRAM. An input's bytes are made only once all is known to fit.
struct Pages {
  const char* name = "";
  int32_t page_bytes = 0;
  int64_t num_pages = 0;
  std::function<std::vector<uint8_t>()> make = nullptr;

  [[nodiscard]] int64_t num_bytes() const { return num_pages * page_bytes; }
};

struct Launch {
  const char* op;
  const char* kernels;  // what their files' names start with
  Job job;              // but for the split and the grid's coordinates
  std::array<Pages, kNumOperands> operands;
  std::function<Status(const Chip&, std::optional<Plan>&)> plan;
};

Status check_size(const char* op, const Pages& pages);

Status run(const Launch& launch, std::vector<uint8_t>& output);

}  // namespace onchip::tenstorrent
