// Where memory lives and work runs.
#pragma once

#include <cstdint>
#include <ostream>

namespace onchip {

enum class DeviceType : int32_t { kCpu, kCuda, kTenstorrent };

struct Device {
  DeviceType type = DeviceType::kCpu;
  int32_t index = 0;

  bool operator==(const Device&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, Device device) {
  if (device == Device{}) return out << "cpu";
  if (device.type == DeviceType::kCuda) return out << "cuda:" << device.index;
  if (device == Device{DeviceType::kTenstorrent}) return out << "tenstorrent";
  return out << "device {" << static_cast<int>(device.type) << ", " << device.index << "}";
}

// A cudaStream_t on a GPU; unused on the CPU.
using Stream = void*;

}  // namespace onchip
