#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000  // fmt::format has moved.
#include <fmt/format.h>
#endif

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "shardrun/portable.hpp"

namespace shardrun {

/// The values are the command's exit statuses.
enum class Status : std::uint8_t { Failure = 1, BadInput = 2, Stopped = 75 };

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message, std::exception_ptr cause = nullptr)
      : std::runtime_error(message), status_(status), cause_(std::move(cause)) {}
  [[nodiscard]] Status status() const { return status_; }
  /// If the ranks agreed on this error, what this rank itself had thrown, if anything.
  [[nodiscard]] const std::exception_ptr& cause() const { return cause_; }

 private:
  Status status_;
  std::exception_ptr cause_;
};

/// Rejects the user's options or data. The message names the place and the remedy.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Status::BadInput, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a fault that is not in the input, such as a full disk.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Status::Failure, fmt::format(format, std::forward<Args>(args)...));
}

/// A byte count as `--memory` spells it, rounded up: "512M".
std::string format_size(Index bytes);

}  // namespace shardrun
