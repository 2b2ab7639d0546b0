#include "tenstorrent/launch.h"

#include <algorithm>
#include <bit>

#include "tenstorrent/device.h"
#include "tenstorrent/sources.h"

namespace onchip::tenstorrent {
namespace {

constexpr int64_t kMaxBufferBytes = UINT32_MAX;  // which also keeps every index within 31 bits

Status check_dram(const Launch& launch, int64_t dram_bytes) {
  int64_t total = 0;
  for (const Pages& pages : launch.operands) total += pages.num_bytes();
  if (total <= dram_bytes) return Status::ok();
  return unsupported(launch.op, ": the arrays take ", total, " bytes in tiles, and the chip has ",
                     dram_bytes, "; pass them in parts");
}

std::vector<uint32_t> words_of(Job job, const Plan& plan, const Greeting& greeting) {
  job.split = plan.split;
  std::copy_n(greeting.noc_x.begin(), plan.grid_cols(), job.noc_x);
  std::copy_n(greeting.noc_y.begin(), plan.grid_rows(), job.noc_y);
  const auto words = std::bit_cast<std::array<uint32_t, sizeof(Job) / sizeof(uint32_t)>>(job);
  return {words.begin(), words.end()};
}

Program program_of(const Launch& launch, const Plan& plan, const Greeting& greeting) {
  Program program{.sources = kernel_sources(),
                  .kernels = launch.kernels,
                  .grid_cols = plan.grid_cols(),
                  .grid_rows = plan.grid_rows(),
                  .rings = {},
                  .num_semaphores = kNumSemaphores,
                  .inputs = std::vector<Buffer>(kOutput),
                  .output_page_bytes = launch.operands[kOutput].page_bytes,
                  .output_bytes = launch.operands[kOutput].num_bytes(),
                  .arguments = words_of(launch.job, plan, greeting)};
  for (uint32_t ring = 0; ring < kNumRings; ++ring) {
    program.rings.push_back({plan.ring_tiles[ring], tile_bytes_of(ring)});
  }
  for (uint32_t operand = 0; operand < kOutput; ++operand) {
    const Pages& pages = launch.operands[operand];
    if (pages.make) program.inputs[operand] = {pages.page_bytes, pages.make()};
  }
  return program;
}

}  // namespace

Status check_size(const char* op, const Pages& pages) {
  if (pages.num_pages == 0 || pages.num_pages <= kMaxBufferBytes / pages.page_bytes)
    return Status::ok();
  return unsupported(op, ": ", pages.name, " takes ", pages.num_pages, " tiles of ",
                     pages.page_bytes,
                     " bytes, and tenstorrent's limit is below 4 GiB; pass it in parts");
}

Status run(const Launch& launch, std::vector<uint8_t>& output) {
  for (const Pages& pages : launch.operands) ONCHIP_TRY(check_size(launch.op, pages));
  return with_chip([&](Runner& runner, const Chip& chip) {
    ONCHIP_TRY(check_dram(launch, runner.greeting().dram_bytes));
    std::optional<Plan> plan;
    ONCHIP_TRY(launch.plan(chip, plan));
    if (!plan) {
      return unsupported(launch.op, ": ", chip.l1_bytes, " bytes of L1 are too few; raise or ",
                         "unset ONCHIP_TENSTORRENT_L1");
    }
    Program program = program_of(launch, *plan, runner.greeting());
    return runner.run(program, output);
  });
}

}  // namespace onchip::tenstorrent
