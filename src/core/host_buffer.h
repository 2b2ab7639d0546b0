// Zeroed host memory for whole weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace onchip {

// Throws std::bad_alloc.
std::shared_ptr<std::byte> allocate_host(int64_t num_bytes);

}  // namespace onchip
