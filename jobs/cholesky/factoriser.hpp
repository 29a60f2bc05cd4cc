// The factorisation that `cholesky` and `gaussian` share.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "shardrun/context.hpp"

namespace shardrun::cholesky {

struct Sizes {
  Index count = 0;
  Index dims = 0;
  /// Of the right-hand sides.
  Index columns = 0;
  /// Solve L·y = b only, and not Lᵀ·x = y too.
  bool stops_halfway = false;
  /// Whether the steps accept a run of several systems, which spares small ones a call each.
  bool takes_runs = false;

  [[nodiscard]] Index bytes_each() const { return kBytes<double> * dims * (dims + columns); }
  /// What a CPU thread needs for one system: its panels, and the caller's copies.
  [[nodiscard]] Index panel_bytes() const { return 3 * bytes_each(); }
  /// The most systems in one call of a step.
  [[nodiscard]] Index longest_run() const {
    const Index fitting = takes_runs ? 48 * kKiB / bytes_each() : 0;
    return std::clamp<Index>(fitting / 16 * 16, 1, 128);
  }
  /// Matrices that are factorised at once, and fill at most `bytes`.
  [[nodiscard]] Blocks blocks(Index bytes) const {
    return {count, std::max<Index>(std::min(bytes / bytes_each(), count / 256), 1)};
  }
};

/// A symmetric matrix and its right-hand sides, in C order. Those of a run follow one another.
struct System {
  const double* matrix;
  const double* rhs;
};

/// The lower factor, whose diagonal has a NaN or a zero if there is none, and the solutions; in C
/// order.
struct Solved {
  double* factor;
  double* solution;
};

class Factoriser {
 public:
  /// These run on worker threads. What they return must last until that worker's next call.
  struct Steps {
    std::function<System(Range run, int worker)> load;
    std::function<Solved(Range run, int worker)> place;
    std::function<void(Range run, int worker, Solved solved)> finish;
  };

  virtual ~Factoriser() = default;
  /// For the report.
  [[nodiscard]] virtual const char* method() const = 0;
  [[nodiscard]] virtual Blocks blocks() const = 0;
  /// `indices` are whole blocks.
  virtual void solve(Range indices, const Steps& steps) = 0;
};

/// It refuses matrices that do not fit the memory cap.
std::unique_ptr<Factoriser> make_factoriser(Context& context, const Sizes& sizes);

/// Past this, a matrix fills the SIMD lanes well enough by itself.
constexpr Index kMostInterleavedDims = 18;
std::unique_ptr<Factoriser> make_interleaved_factoriser(Context& context, const Sizes& sizes);

Factoriser* shardrun_cuda_factoriser(Context& context, const Sizes& sizes);

}  // namespace shardrun::cholesky
