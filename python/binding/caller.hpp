#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>

#include "binding/gil.hpp"
#include "binding/turn.hpp"
#include "cli/terminal.hpp"
#include "runtime/scope_exit.hpp"

namespace shardrun::python {

namespace nb = nanobind;

/// The Python thread that waits for a call. It shows the progress, and listens for Ctrl-C.
class Caller final : public Console {
 public:
  /// Runs `work` without the GIL, once it has the session's `turn`.
  template <class Work>
  auto call(Turn& turn, const Work& work) {
    thread_local bool is_calling = false;
    if (std::exchange(is_calling, true))
      fail("a signal handler cannot call shardrun during a call");
    const ScopeExit ender([] { is_calling = false; });
    try {
      const WithoutGil released;
      while (!turn.try_take(kPatience)) poll();
      const ScopeExit giver([&] { turn.give_back(); });
      return work();
    } catch (const Error&) {
      if (interruption_) std::rethrow_exception(interruption_);
      throw;
    }
  }

  void poll() override {
    // A short call does not wait for the GIL.
    if (watch_.seconds() < kPatience.count()) return;
    const WithGil gil;
    if (PyErr_CheckSignals() == 0) return;
    interruption_ = std::make_exception_ptr(nb::python_error());
    throw Error(Status::Stopped, "the call was interrupted");
  }

  void progress(const std::string& stage, double fraction) override {
    if (watch_.seconds() < kPatience.count() || isatty(STDERR_FILENO) == 0) return;
    if (!terminal_) terminal_.emplace(false);
    terminal_->progress(stage, fraction);
  }

 private:
  static constexpr std::chrono::duration<double> kPatience{0.05};

  Stopwatch watch_;
  std::exception_ptr interruption_;
  std::optional<cli::Terminal> terminal_;
};

}  // namespace shardrun::python
