// Letting go of the GIL and taking it, also on a daemon thread while Python shuts down.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace shardrun::python {

/// Before 3.14, Python ends a thread that asks for the GIL too late, by unwinding it. That would
/// abort the process at the first destructor, so the thread sleeps instead.
template <class Take>
auto take_gil_or_sleep(const Take& take) noexcept {
  try {
    return take();
  } catch (abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() {
    take_gil_or_sleep([&] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_ = take_gil_or_sleep([] { return PyGILState_Ensure(); });
};

}  // namespace shardrun::python
