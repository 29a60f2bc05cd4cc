#pragma once

#include <optional>
#include <string>

#include "shardrun/portable.hpp"

namespace shardrun {

/// The longest line that a job takes as a request.
inline constexpr Index kLongestRequest = 64 * kMiB;

/// The person or program at the other end of a run. All but `poll` is for the root only.
class Console {
 public:
  virtual ~Console() = default;
  /// Called on the caller's thread, about 20 times a second. It may throw to cancel the run.
  virtual void poll() {}
  virtual void progress(const std::string& /*stage*/, double /*fraction*/) {}
  virtual void note(const std::string& /*line*/) {}
  virtual std::optional<std::string> next_request() { return std::nullopt; }
  virtual void reply(const std::string& /*line*/) {}
};

}  // namespace shardrun
