#include "tenstorrent/runner/metalium.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <tt-metalium/allocator.hpp>
#include <tt-metalium/device.hpp>
#include <tt-metalium/host_api.hpp>
#include <tt-metalium/tt_metal.hpp>

namespace onchip::tenstorrent {
namespace {

namespace fs = std::filesystem;
namespace metal = tt::tt_metal;

constexpr int32_t kFloat32TileBytes = 4096;

// Metalium writes into its home, so each runner gets one of its own.
void set_environment(const fs::path& prefix, const fs::path& folder) {
  for (const char* part : {"runtime", "tt_metal"}) {
    fs::create_directory_symlink(prefix / "home" / part, folder / part);
  }
  fs::current_path(folder);
  spdlog::set_level(spdlog::level::warn);  // or every transfer is logged
  setenv("TT_METAL_HOME", folder.c_str(), 1);
  setenv("TT_METAL_CACHE", (folder / "cache").c_str(), 1);
  setenv("TT_METAL_SLOW_DISPATCH_MODE", "1", 1);  // the only mode that a simulator has tested
}

bool is_float32(const RingSpec& ring) { return ring.tile_bytes == kFloat32TileBytes; }

void add_rings(metal::Program& program, const CoreRange& cores, const Program& spec) {
  for (uint8_t index = 0; const RingSpec& ring : spec.rings) {
    const auto format = is_float32(ring) ? tt::DataFormat::Float32 : tt::DataFormat::Float16_b;
    metal::CircularBufferConfig config(ring.num_tiles * ring.tile_bytes, {{index, format}});
    CreateCircularBuffer(program, cores, config.set_page_size(index++, ring.tile_bytes));
  }
}

metal::DataMovementConfig mover_config(metal::DataMovementProcessor processor, metal::NOC noc) {
  return {.processor = processor, .noc = noc, .compile_args = {}, .defines = {}};
}

metal::ComputeConfig compute_config(const Program& spec) {
  metal::ComputeConfig config;
  // A fourth pass would add the product of the operands' lowest bits. On Wormhole it also meets a
  // fault of the adder, which ttsim models: 2 of 5 attention maps of 4096^2 lost a probability.
  config.math_fidelity = MathFidelity::HiFi3;
  config.fp32_dest_acc_en = true;
  config.dst_full_sync_en = true;  // all eight float32 tile registers at once
  config.opt_level = metal::KernelBuildOptLevel::O2;
  // On the way through the matrix unit, float32 would lose 13 bits.
  config.unpack_to_dest_mode.assign(NUM_CIRCULAR_BUFFERS, UnpackToDestMode::Default);
  for (size_t index = 0; index < spec.rings.size(); ++index) {
    if (is_float32(spec.rings[index])) {
      config.unpack_to_dest_mode[index] = UnpackToDestMode::UnpackToDestFp32;
    }
  }
  return config;
}

std::shared_ptr<metal::Buffer> allocate(metal::IDevice* device, size_t num_bytes,
                                        size_t page_bytes) {
  return CreateBuffer(metal::InterleavedBufferConfig{.device = device,
                                                     .size = num_bytes,
                                                     .page_size = page_bytes,
                                                     .buffer_type = metal::BufferType::DRAM});
}

}  // namespace

OpenChip::OpenChip(const fs::path& prefix, fs::path folder) : folder_(std::move(folder)) {
  set_environment(prefix, folder_);
  device_ = metal::CreateDevice(0);
}

OpenChip::~OpenChip() { metal::CloseDevice(device_); }

Greeting OpenChip::describe() const {
  const auto& memory = *device_->allocator();
  const CoreCoord grid = device_->compute_with_storage_grid_size();
  Greeting greeting;
  greeting.name = device_->arch() == tt::ARCH::BLACKHOLE ? "Blackhole" : "Wormhole";
  greeting.chip.cols = static_cast<int32_t>(grid.x);
  greeting.chip.rows = static_cast<int32_t>(grid.y);
  greeting.chip.l1_bytes = static_cast<int64_t>(
      device_->l1_size_per_core() - memory.get_base_allocator_addr(metal::HalMemType::L1));
  greeting.dram_bytes = static_cast<int64_t>(memory.get_num_banks(metal::BufferType::DRAM) *
                                             memory.get_bank_size(metal::BufferType::DRAM));
  for (size_t x = 0; x < grid.x; ++x) {
    greeting.noc_x.push_back(device_->worker_core_from_logical_core({x, 0}).x);
  }
  for (size_t y = 0; y < grid.y; ++y) {
    greeting.noc_y.push_back(device_->worker_core_from_logical_core({0, y}).y);
  }
  return greeting;
}

std::vector<uint8_t> OpenChip::run(const Program& spec) const {
  for (const SourceFile& file : spec.sources) std::ofstream(folder_ / file.name) << file.text;
  metal::Program program = metal::CreateProgram();
  const CoreRange cores({0, 0}, CoreCoord(spec.grid_cols - 1, spec.grid_rows - 1));
  add_rings(program, cores, spec);
  for (int32_t i = 0; i < spec.num_semaphores; ++i) CreateSemaphore(program, cores, 0);
  const std::string stem = folder_ / spec.kernels;
  const std::array kernels{
      CreateKernel(program, stem + "_reader.cpp", cores,
                   mover_config(metal::DataMovementProcessor::RISCV_1, metal::NOC_0)),
      CreateKernel(program, stem + "_writer.cpp", cores,
                   mover_config(metal::DataMovementProcessor::RISCV_0, metal::NOC_1)),
      CreateKernel(program, stem + "_compute.cpp", cores, compute_config(spec))};

  std::vector<uint32_t> arguments{0, 0};
  std::vector<std::shared_ptr<metal::Buffer>> inputs;
  for (const Buffer& input : spec.inputs) {
    arguments.push_back(0);
    if (input.bytes.empty()) continue;
    inputs.push_back(allocate(device_, input.bytes.size(), input.page_bytes));
    metal::detail::WriteToBuffer(*inputs.back(), input.bytes);
    arguments.back() = inputs.back()->address();
  }
  const auto output = allocate(device_, spec.output_bytes, spec.output_page_bytes);
  arguments.push_back(output->address());
  arguments.insert(arguments.end(), spec.arguments.begin(), spec.arguments.end());
  for (const CoreCoord core : cores) {
    arguments[0] = core.x;
    arguments[1] = core.y;
    for (const auto kernel : kernels) SetRuntimeArgs(program, kernel, core, arguments);
  }

  metal::detail::LaunchProgram(device_, program);
  std::vector<uint8_t> result(spec.output_bytes);
  metal::detail::ReadFromBuffer(*output, result.data());
  return result;
}

}  // namespace onchip::tenstorrent
