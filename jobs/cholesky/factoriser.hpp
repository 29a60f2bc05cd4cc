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

  [[nodiscard]] Index bytes_each() const { return kBytes<double> * dims * (dims + columns); }
  /// Runs of matrices that are factorised at once, and fill at most `bytes`.
  [[nodiscard]] Blocks blocks(Index bytes) const {
    return {count, std::max<Index>(std::min(bytes / bytes_each(), count / 256), 1)};
  }
};

/// A symmetric matrix and its right-hand sides, in C order.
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
    std::function<System(Index index, int worker)> load;
    std::function<Solved(Index index, int worker)> place;
    std::function<void(Index index, int worker, Solved solved)> finish;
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
Factoriser* shardrun_cuda_factoriser(Context& context, const Sizes& sizes);

}  // namespace shardrun::cholesky
