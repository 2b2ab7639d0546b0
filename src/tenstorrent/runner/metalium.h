// The only code that calls TT-Metalium. It throws what Metalium throws.
#pragma once

#include <filesystem>

#include "tenstorrent/link/messages.h"

namespace tt::tt_metal {
class IDevice;
}

namespace onchip::tenstorrent {

class OpenChip {
 public:
  // Metalium may write below `folder`.
  OpenChip(const std::filesystem::path& prefix, std::filesystem::path folder);
  OpenChip(const OpenChip&) = delete;
  OpenChip& operator=(const OpenChip&) = delete;
  ~OpenChip();

  [[nodiscard]] Greeting describe() const;
  // Compiles the kernels on their first use, runs them and returns the output.
  [[nodiscard]] std::vector<uint8_t> run(const Program& spec) const;

 private:
  std::filesystem::path folder_;
  tt::tt_metal::IDevice* device_;
};

}  // namespace onchip::tenstorrent
