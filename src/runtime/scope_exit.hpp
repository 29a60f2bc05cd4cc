#pragma once

#include <utility>

namespace shardrun {

/// Calls `action` at the end of its scope, however that ends.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() { action_(); }  // NOLINT(bugprone-exception-escape)
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;

 private:
  Action action_;
};

}  // namespace shardrun
