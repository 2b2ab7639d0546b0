// Cuts attention into blocks, which threads take one at a time. A key head with many lines is cut
// between them. One with few, as in decoding, is cut along its keys, by their number alone, and the
// parts are merged in order: neither the threads nor the other sequences change a bit.
#include "cpu/attention.h"

#include <omp.h>

#include <atomic>
#include <memory>

#include "core/parallel.h"
#include "cpu/attention_block.h"

namespace onchip::cpu {
namespace {

// A key head whose keys are cut. Whoever ends its last part merges them all.
struct Merge {
  explicit Merge(int64_t num_parts) : parts(num_parts), num_left(num_parts) {}

  std::vector<WeightedSums> parts;
  std::atomic<int64_t> num_left;
};

struct Task {
  AttentionBlock block;
  std::shared_ptr<Merge> merge{};
  int64_t part = 0;
};

// As many as leave every thread several blocks.
int64_t lines_per_block(const AttendProblem& p) {
  const int64_t share = p.q.shape[0] * p.q.shape[1] * p.q.shape[2] /
                        (tuning::kStripsPerThread * omp_get_max_threads());
  return round_up(std::clamp(share, tuning::kFewestBlockLines, tuning::kMostBlockLines),
                  kStripLines);
}

void add_tasks(const AttendProblem& p, const KeyHead& head, int64_t block_lines,
               std::vector<Task>& tasks) {
  const int64_t num_lines = head.sequence.num_queries * p.group_heads();
  if (num_lines == 0) return;
  const KeyRange keys = p.keys_seen(head.sequence, 0, head.sequence.num_queries - 1);
  if (num_lines > tuning::kFewestBlockLines || keys.size() <= tuning::kPartKeys) {
    // Late lines see the most keys, so they go first.
    for (int64_t first = (num_lines - 1) / block_lines * block_lines; first >= 0;
         first -= block_lines) {
      tasks.push_back({{head, {first, std::min(first + block_lines, num_lines)}, keys}});
    }
    return;
  }
  const auto merge = std::make_shared<Merge>(ceil_div(keys.size(), tuning::kPartKeys));
  for (int64_t part = 0; part < std::ssize(merge->parts); ++part) {
    const int64_t first = keys.begin + part * tuning::kPartKeys;
    tasks.push_back(
        {{head, {0, num_lines}, keys.within({first, first + tuning::kPartKeys})}, merge, part});
  }
}

void run_part(const Task& task, const AttentionBlock& likely_next, BlockWorker& worker) {
  std::vector<WeightedSums>& parts = task.merge->parts;
  worker.attend(task.block, likely_next, parts[task.part]);
  if (--task.merge->num_left > 0) return;
  for (size_t part = 1; part < parts.size(); ++part) parts[0].add(parts[part]);
  worker.store(task.block, parts[0]);
  parts.clear();
}

}  // namespace

void attention(const AttendProblem& problem) {
  const int64_t block_lines = lines_per_block(problem);
  std::vector<Task> tasks;
  for (int64_t index = 0; index < problem.num_sequences(); ++index) {
    const int64_t first_task = std::ssize(tasks);
    for (int64_t head = 0; head < problem.k.shape[1]; ++head) {
      add_tasks(problem, {problem.sequence(index), head}, block_lines, tasks);
    }
    // Heads may interleave, and what one head's reads brought along should still be in cache.
    std::ranges::stable_sort(tasks.begin() + first_task, tasks.end(), {},
                             [](const Task& task) { return task.part / tuning::kPartsOfEachHead; });
  }
  const int64_t num_tasks = std::ssize(tasks);
  double work = 0;
  int64_t most_lines = 0;
  for (const auto& [block, merge, part] : tasks) {
    work +=
        static_cast<double>((block.lines.size() + kTileQueries) * (block.keys.size() + kPanelKeys));
    most_lines = std::max(most_lines, block.lines.size());
  }

  std::atomic<int64_t> next = 0;
  const auto task_work =
      static_cast<int64_t>(work) * (problem.q.shape[3] / 16 + 1) / std::max<int64_t>(num_tasks, 1);
  parallel_for(num_tasks, task_work, [&](int64_t /*begin*/, int64_t /*end*/) {
    BlockWorker worker(problem, most_lines);
    WeightedSums whole;
    for (int64_t i = next++; i < num_tasks; i = next++) {
      const AttentionBlock& likely_next =
          tasks[std::min(i + omp_get_num_threads(), num_tasks - 1)].block;
      if (tasks[i].merge) {
        run_part(tasks[i], likely_next, worker);
      } else {
        worker.attend(tasks[i].block, likely_next, whole);
        worker.store(tasks[i].block, whole);
      }
    }
  });
}

}  // namespace onchip::cpu
