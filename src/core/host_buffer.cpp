#include "core/host_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace onchip {

// Faulting in small pages costs more than converting the weights that fill them.
std::shared_ptr<std::byte> allocate_host(int64_t num_bytes) {
  const auto size = static_cast<size_t>(std::max<int64_t>(num_bytes, 1));
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [size](std::byte* data) { munmap(data, size); }};
}

}  // namespace onchip
