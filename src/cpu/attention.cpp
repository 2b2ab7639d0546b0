// Cuts attention into blocks, which threads take one at a time. A key head with many lines is cut
// between them. One with few, as in decoding, is cut along its keys, by their number alone, and the
// parts are merged in order: neither the threads nor the other sequences change a bit.
#include "cpu/attention.h"

#include <omp.h>

#include <atomic>

#include "core/parallel.h"
#include "cpu/attention_block.h"

namespace onchip::cpu {
namespace {

struct Task {
  AttentionBlock block;
  int64_t num_parts = 1;  // of the keys: all of them in a first part, and 0 in the others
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
  for (int64_t first = keys.begin; first < keys.end; first += tuning::kPartKeys) {
    tasks.push_back({{head, {0, num_lines}, {first, std::min(first + tuning::kPartKeys, keys.end)}},
                     first == keys.begin ? ceil_div(keys.size(), tuning::kPartKeys) : 0});
  }
}

}  // namespace

void attention(const AttendProblem& problem) {
  const int64_t block_lines = lines_per_block(problem);
  std::vector<Task> tasks;
  for (int64_t index = 0; index < problem.num_sequences(); ++index) {
    for (int64_t head = 0; head < problem.k.shape[1]; ++head) {
      add_tasks(problem, {problem.sequence(index), head}, block_lines, tasks);
    }
  }
  const int64_t num_tasks = std::ssize(tasks);
  double work = 0;
  int64_t most_lines = 0;
  for (const auto& [block, num_parts] : tasks) {
    work +=
        static_cast<double>((block.lines.size() + kTileQueries) * (block.keys.size() + kPanelKeys));
    most_lines = std::max(most_lines, block.lines.size());
  }

  std::vector<WeightedSums> parts(num_tasks);
  std::atomic<int64_t> next = 0;
  const auto task_work =
      static_cast<int64_t>(work) * (problem.q.shape[3] / 16 + 1) / std::max<int64_t>(num_tasks, 1);
  parallel_for(num_tasks, task_work, [&](int64_t /*begin*/, int64_t /*end*/) {
    BlockWorker worker(problem, most_lines);
    WeightedSums whole;
    for (int64_t i = next++; i < num_tasks; i = next++) {
      const auto& [block, num_parts] = tasks[i];
      worker.attend(block, num_parts == 1 ? whole : parts[i]);
      if (num_parts == 1) worker.store(block, whole);
    }
  });

  std::vector<int64_t> firsts;
  for (int64_t i = 0; i < num_tasks; ++i) {
    if (tasks[i].num_parts > 1) firsts.push_back(i);
  }
  if (firsts.empty()) return;
  const int64_t merge_work = num_tasks / std::ssize(firsts) * most_lines * problem.v.shape[3];
  parallel_for(std::ssize(firsts), merge_work, [&](int64_t begin, int64_t end) {
    BlockWorker worker(problem, 0);
    for (const int64_t first : std::span(firsts).subspan(begin, end - begin)) {
      for (int64_t i = 1; i < tasks[first].num_parts; ++i) parts[first].add(parts[first + i]);
      worker.store(tasks[first].block, parts[first]);
    }
  });
}

}  // namespace onchip::cpu
