#pragma once

#include <nanobind/stl/string.h>

#include "binding/caller.hpp"
#include "shardrun/session.hpp"

namespace shardrun::python {

/// A session, as Python's threads use it. Copies share it.
class OpenSession {
 public:
  explicit OpenSession(Session opened) : session(std::move(opened)) {}

  /// Runs the collective `work(console)` without the GIL.
  template <class Work>
  [[nodiscard]] auto call(const Work& work) const {
    Caller caller;
    try {
      return caller.call(*turn_, [&] { return work(&caller); });
    } catch (...) {
      is_failure_known_ = true;
      throw;
    }
  }

  /// Runs `convert`, which takes in this rank's own arguments. If that fails, so does the call that
  /// the other ranks have gone on to.
  template <class Convert>
  [[nodiscard]] auto take_in(const Convert& convert) const {
    is_failure_known_ = false;
    try {
      return convert();
    } catch (const nb::python_error& error) {
      tell_others(nb::cast<std::string>(nb::str(error.value())));
      throw;
    } catch (const std::exception& error) {
      tell_others(error.what());
      throw;
    }
  }

  void discard(PreparedJob job) const {
    const WithoutGil released;
    turn_->discard(std::move(job));
  }

  Session session;

 private:
  void tell_others(const std::string& message) const {
    if (session.size() == 1 || is_failure_known_) return;
    try {
      call([&](Console* /*console*/) { session.together([&] { refuse("{}", message); }); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this rank throws its own
    }
  }

  /// Whether all ranks know of the error in flight. Taking in a Shard is itself a collective.
  static inline thread_local bool is_failure_known_ = false;
  std::shared_ptr<Turn> turn_ = std::make_shared<Turn>();
};

}  // namespace shardrun::python
