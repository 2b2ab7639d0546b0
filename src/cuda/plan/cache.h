// Plans, kept for each thread so that a repeated call plans nothing.
#pragma once

#include <map>

namespace onchip::cuda {

// Each caller has a cache of its own, since `make` has a type of its own.
template <class Key, class Make>
auto cached_plan(const Key& key, const Make& make) {
  constexpr size_t kMaxPlans = 4096;
  thread_local std::map<Key, decltype(make())> plans;
  if (plans.size() > kMaxPlans) plans.clear();
  auto found = plans.find(key);
  if (found == plans.end()) found = plans.emplace(key, make()).first;
  return found->second;
}

}  // namespace onchip::cuda
