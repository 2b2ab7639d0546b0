// What the library and the runner say to each other. The runner greets once, and then answers each
// program with a reply.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "tenstorrent/plan/chip.h"

namespace onchip::tenstorrent {

// The runner's first word. It is installed apart from the library, so count up with any change
// here.
inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr int kRunnerSocket = 3;  // the runner's end

struct Greeting {
  std::string error;  // empty if the chip is open
  std::string name;
  Chip chip;
  int64_t dram_bytes = 0;
  std::vector<uint32_t> noc_x;  // of each column of the grid
  std::vector<uint32_t> noc_y;

  auto fields() { return std::tie(error, name, chip, dram_bytes, noc_x, noc_y); }
};

struct SourceFile {
  std::string name;
  std::string text;

  auto fields() { return std::tie(name, text); }
};

struct RingSpec {
  int32_t num_tiles;
  int32_t tile_bytes;  // tells bfloat16 from float32
};

// Pages in DRAM. An input with no bytes is left out, and the output's come back in the reply.
struct Buffer {
  int32_t page_bytes = 0;
  std::vector<uint8_t> bytes;

  auto fields() { return std::tie(page_bytes, bytes); }
};

// KERNELS_reader.cpp, KERNELS_compute.cpp and KERNELS_writer.cpp run on a corner of the grid. Each
// gets its core's x and y, the addresses of the inputs and of the output, and then `arguments`.
struct Program {
  std::vector<SourceFile> sources;
  std::string kernels;
  int32_t grid_cols = 0;
  int32_t grid_rows = 0;
  std::vector<RingSpec> rings;
  int32_t num_semaphores = 0;
  std::vector<Buffer> inputs;
  int32_t output_page_bytes = 0;
  int64_t output_bytes = 0;
  std::vector<uint32_t> arguments;

  auto fields() {
    return std::tie(sources, kernels, grid_cols, grid_rows, rings, num_semaphores, inputs,
                    output_page_bytes, output_bytes, arguments);
  }
};

struct Reply {
  std::string error;
  std::vector<uint8_t> output;

  auto fields() { return std::tie(error, output); }
};

}  // namespace onchip::tenstorrent
