#include "cpu/targets.h"

#include <strings.h>

#include <cstdlib>
#include <string>

namespace onchip::cpu {
namespace {

constexpr const char* kVariable = "ONCHIP_CPU_TARGET";

Status follow_variable() {
  const char* wanted = std::getenv(kVariable);
  if (wanted == nullptr || *wanted == '\0') return Status::ok();
  std::string names;
  int64_t better = 0;
  for (const int64_t target : usable_targets()) {
    if (strcasecmp(wanted, hwy::TargetName(target)) == 0) {
      hwy::DisableTargets(better);
      return Status::ok();
    }
    better |= target;
    names += concat(' ', hwy::TargetName(target));
  }
  return unsupported(kVariable, " is '", wanted, "'; unset it",
                     names.empty() ? "" : ", or choose from:", names);
}

}  // namespace

std::vector<int64_t> usable_targets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::erase_if(targets, [](int64_t target) { return !ONCHIP_HAS_VECTORS(target); });
  return targets;
}

Status choose_target() {
  static const Status outcome = follow_variable();
  return outcome;
}

}  // namespace onchip::cpu
