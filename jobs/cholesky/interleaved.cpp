// The CPU factorisation of many small matrices, with one matrix in each SIMD lane.
#include <array>
#include <cmath>
#include <limits>

#include "cholesky/factoriser.hpp"
#include "math/simd.hpp"

namespace shardrun::cholesky {
namespace {

/// Several vectors' worth, so that a sum does not wait on its own last step.
constexpr Index kLanes = 16;

/// The same entry of `kLanes` systems.
struct alignas(64) Entry : std::array<double, kLanes> {
  /// Lanes past `count` repeat the last system.
  void load(const double* from, Index stride, Index count) {
    for (Index lane = 0; lane < kLanes; ++lane)
      (*this)[lane] = from[std::min(lane, count - 1) * stride];
  }
  void store(double* to, Index stride, Index count) const {
    for (Index lane = 0; lane < count; ++lane) to[lane * stride] = (*this)[lane];
  }
  /// Becomes (this − Σ left(k)·right[k]) · scale, over the range.
  template <class Left>
  void eliminate(Range range, const Left& left, const Entry* right, const Entry& scale) {
    Entry rest = *this;
    for (Index k = range.begin; k < range.end; ++k) {
      const Entry& factor = left(k);
#pragma GCC unroll 16
      for (Index lane = 0; lane < kLanes; ++lane) rest[lane] -= factor[lane] * right[k][lane];
    }
    for (Index lane = 0; lane < kLanes; ++lane) (*this)[lane] = rest[lane] * scale[lane];
  }
};

class Systems {
 public:
  explicit Systems(const Sizes& sizes) : sizes_(sizes) {}

  void factorise(const double* matrices, Index count, double* factors) {
    const Index dims = sizes_.dims;
    Entry one;
    one.fill(1);
    std::fill_n(factors, count * dims * dims, 0);
    for (Index i = 0; i < dims; ++i) {
      for (Index j = 0; j <= i; ++j) {
        Entry& entry = row(i)[j];
        entry.load(matrices + i * dims + j, dims * dims, count);
        entry.eliminate({0, j}, in_row(i), row(j), j < i ? inverses_[j] : one);
        if (j == i) take_root(entry, inverses_[i]);
        entry.store(factors + i * dims + j, dims * dims, count);
      }
    }
  }

  /// For one column of the right-hand sides.
  void solve(const double* rhs, Index count, double* solution) {
    const Index dims = sizes_.dims;
    const Index stride = dims * sizes_.columns;
    for (Index i = 0; i < dims; ++i) {
      unknowns_[i].load(rhs + i * sizes_.columns, stride, count);
      unknowns_[i].eliminate({0, i}, in_row(i), unknowns_, inverses_[i]);
    }
    for (Index i = dims - 1; i >= 0; --i) {
      const auto in_column = [&](Index k) -> const Entry& { return row(k)[i]; };
      if (!sizes_.stops_halfway)
        unknowns_[i].eliminate({i + 1, dims}, in_column, unknowns_, inverses_[i]);
      unknowns_[i].store(solution + i * sizes_.columns, stride, count);
    }
  }

 private:
  struct InRow {
    const Entry* entries;
    const Entry& operator()(Index k) const { return entries[k]; }
  };

  Entry* row(Index i) { return lower_ + i * (i + 1) / 2; }
  InRow in_row(Index i) { return {row(i)}; }

  static void take_root(Entry& pivot, Entry& inverse) {
    using Limits = std::numeric_limits<double>;
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) {
      pivot[lane] = std::sqrt(pivot[lane] >= Limits::min() ? pivot[lane] : Limits::quiet_NaN());
      inverse[lane] = 1 / pivot[lane];
    }
  }

  Sizes sizes_;
  Entry lower_[kMostInterleavedDims * (kMostInterleavedDims + 1) / 2];
  Entry inverses_[kMostInterleavedDims];
  Entry unknowns_[kMostInterleavedDims];
};

class InterleavedFactoriser final : public Factoriser {
 public:
  InterleavedFactoriser(Context& context, const Sizes& sizes) : context_(context), sizes_(sizes) {
    context.require_memory(sizes.panel_bytes(), fmt::format("one matrix of {0} × {0}", sizes.dims));
    // The caller holds a run and its results. A run's length changes no result.
    const Index memory = context.resources().memory / 2;
    run_ = std::clamp<Index>(memory / (2 * sizes.bytes_each()), 1, sizes.longest_run());
    workers_ = context.workers_within(memory, 2 * run_ * sizes.bytes_each());
  }

  [[nodiscard]] const char* method() const override { return "interleaved"; }
  [[nodiscard]] Blocks blocks() const override { return sizes_.blocks(64 * kKiB); }

  void solve(Range indices, const Steps& steps) override {
    const Index step = round_up(blocks().block_length, run_);
    context_.parallel(indices, step, workers_, [&](Range some, int worker) {
      for_pieces(some, run_, [&](Range run) {
        const System given = steps.load(run, worker);
        const Solved solved = steps.place(run, worker);
        with_simd([&](auto /*width*/) { solve_run(given, run.size(), solved); });
        steps.finish(run, worker, solved);
      });
    });
  }

 private:
  void solve_run(System given, Index count, Solved solved) const {
    const Index square = sizes_.dims * sizes_.dims;
    const Index sides = sizes_.dims * sizes_.columns;
    Systems systems(sizes_);
    const auto solve_from = [&](Index first, Index lanes) {
      systems.factorise(given.matrix + first * square, lanes, solved.factor + first * square);
      for (Index at = first * sides; at < first * sides + sizes_.columns; ++at)
        systems.solve(given.rhs + at, lanes, solved.solution + at);
    };
    // The compiler unrolls the loops of a full set of lanes.
    const Index whole = count / kLanes * kLanes;
    for (Index first = 0; first < whole; first += kLanes) solve_from(first, kLanes);
    if (whole < count) solve_from(whole, count - whole);
  }

  Context& context_;
  Sizes sizes_;
  Index run_ = 1;
  int workers_ = 1;
};

}  // namespace

std::unique_ptr<Factoriser> make_interleaved_factoriser(Context& context, const Sizes& sizes) {
  return std::make_unique<InterleavedFactoriser>(context, sizes);
}

}  // namespace shardrun::cholesky
