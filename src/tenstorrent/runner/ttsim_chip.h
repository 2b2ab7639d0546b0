// Tenstorrent's libttsim.so, which looks like a PCIe device, as cores with memory.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>

namespace onchip::tenstorrent {

struct NocNode {
  uint64_t x;
  uint64_t y;
};

class TtsimChip {
 public:
  TtsimChip(const std::string& path, const std::string& chip)
      : library_(dlopen(path.c_str(), RTLD_NOW)), is_blackhole_(chip == "blackhole") {
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    read_bar_ = symbol<Access>("libttsim_pci_mem_rd_bytes");
    write_bar_ = symbol<Access>("libttsim_pci_mem_wr_bytes");
    run_clocks_ = symbol<void(uint32_t)>("libttsim_clock");
    const auto read_config = symbol<uint32_t(uint32_t, uint32_t)>("libttsim_pci_config_rd32");
    symbol<void()>("libttsim_init")();
    const uint32_t device_id = read_config(0, 0) >> 16;
    if (device_id != (is_blackhole_ ? 0xb140 : 0x401e)) {
      throw std::runtime_error(path + " simulates another chip than " + chip);
    }
    bar_ = (read_config(0, 0x10) & ~15U) | uint64_t{read_config(0, 0x14)} << 32;
  }

  void write(NocNode node, uint64_t address, const void* data, uint32_t size) {
    polled_.clear();
    clocks_per_round_ = kMinClocks;
    transfer(write_bar_, node, address, const_cast<void*>(data), size);
  }

  void read(NocNode node, uint64_t address, void* data, uint32_t size) {
    if (size == 4) advance_time(node, address);
    transfer(read_bar_, node, address, data, size);
  }

  // Holds all five processors of a core, or releases the first, whose firmware starts the rest.
  void set_reset(NocNode node, bool hold) {
    constexpr uint64_t kSoftResetRegister = 0xffb121b0;
    const uint32_t held = hold ? 0x47800 : 0x47000;
    write(node, kSoftResetRegister, &held, sizeof held);
  }

 private:
  using Access = void(uint64_t, void*, uint32_t);
  static constexpr uint32_t kMinClocks = 100;
  static constexpr uint32_t kMaxClocks = 20000;

  template <class Function>
  Function* symbol(const char* name) {
    void* address = dlsym(library_, name);
    if (address == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Function*>(address);
  }

  // The chip runs only when told to, and Metalium waits by polling one word of each core. A
  // repeated poll starts a longer round, so that a long kernel does not cost millions of messages.
  void advance_time(NocNode node, uint64_t address) {
    const std::tuple word{node.x, node.y, address};
    if (polled_.insert(word).second) return run_clocks_(kMinClocks);
    polled_ = {word};
    clocks_per_round_ = std::min(clocks_per_round_ * 2, kMaxClocks);
    run_clocks_(clocks_per_round_);
  }

  // A node's memory is reached by aiming the first PCIe window at it.
  void transfer(Access* access, NocNode node, uint64_t address, void* data, uint32_t size) const {
    constexpr uint64_t kWindowRegisters = 0x1fc00000;
    const uint64_t window_bytes = is_blackhole_ ? 2 << 20 : 1 << 20;
    const uint64_t node_bits = (node.x | node.y << 6) << (is_blackhole_ ? 43 : 16);
    for (auto* at = static_cast<uint8_t*>(data); size != 0;) {
      const uint64_t target = address / window_bytes | node_bits;
      std::array<uint32_t, 3> words{static_cast<uint32_t>(target),
                                    static_cast<uint32_t>(target >> 32), 0};
      for (uint64_t i = 0; i < (is_blackhole_ ? 3 : 2); ++i) {
        write_bar_(bar_ + kWindowRegisters + 4 * i, &words[i], 4);
      }
      const uint64_t offset = address % window_bytes;
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(size, window_bytes - offset));
      access(bar_ + offset, at, count);
      address += count;
      at += count;
      size -= count;
    }
  }

  void* library_;
  bool is_blackhole_;
  Access* read_bar_;
  Access* write_bar_;
  void (*run_clocks_)(uint32_t);
  uint64_t bar_;
  std::set<std::tuple<uint64_t, uint64_t, uint64_t>> polled_;
  uint32_t clocks_per_round_ = kMinClocks;
};

}  // namespace onchip::tenstorrent
