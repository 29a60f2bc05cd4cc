// The CPU backend: a thread takes a strip of one chirp through all the targets, in its L1 cache.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "beat/engine.hpp"
#include "math/simd.hpp"

namespace shardrun::beat {
namespace {

constexpr Index kStrip = 256;
/// Vectors that go side by side, to fill the wait for each multiply-add. A phasor needs
/// more registers than a filter does.
constexpr Index kAbreast = 8;
constexpr int kPhasorsAbreast = 4;

/// Some columns of one row, padded to whole vectors.
///
/// The filter's loads mostly straddle vectors, which slows it. So where it repays a copy of
/// the fine grid, the strip is folded: each lane takes a stretch of the columns, and the next
/// column is a whole vector further on.
template <int kVectorBytes>
class Strip {
 public:
  Strip(const Chirps& chirps, Index row, Range columns, Index targets)
      : chirps_(chirps),
        row_(row),
        columns_(columns),
        vectors_(round_up(ceil_div(columns.size(), kLanes), kAbreast)),
        folded_length_(vectors_ + chirps.grid.margin),
        is_folded_(chirps.window != nullptr && chirps.grid.phases * folded_length_ <= kMostFolded &&
                   chirps.grid.phases * folded_length_ < targets * vectors_) {
    const Index first = row * chirps.columns + columns.begin;
    for_columns([&](Index column, Index vector, Index lane) {
      since_[vector][lane] = chirps.since[first + column];
      sent_[vector][lane] = chirps.sent[first + column];
    });
    for (Index phase = 0; is_folded_ && phase < chirps.grid.phases; ++phase) {
      const double* run = chirps.fine_run(row, phase) + columns.begin;
      for (Index i = 0; i < folded_length_; ++i) {
        for (Index lane = 0; lane < kLanes; ++lane)
          folded_[(phase * folded_length_ + i) * kLanes + lane] = run[lane * vectors_ + i];
      }
    }
  }

  void add_block(const Targets& targets, Range block) {
    Lanes real[kMostVectors] = {};
    Lanes imaginary[kMostVectors] = {};
    Lanes turns[kMostVectors];
    for (Index target = block.begin; target < block.end; ++target) {
      find_turns(targets, target, turns);
      const double size = targets.gains[target].size;
      for (Index i = 0; i < vectors_; i += kPhasorsAbreast)
        add_phasors<kPhasorsAbreast>(size, turns + i, real + i, imaginary + i);
    }
    for (Index i = 0; i < vectors_; ++i) {
      real_units_[i] += __builtin_convertvector(real[i], Units);
      imaginary_units_[i] += __builtin_convertvector(imaginary[i], Units);
    }
  }

  /// Calls `add(place, units)` for the columns' real and imaginary parts.
  template <class Add>
  void finish(const Add& add) const {
    for_columns([&](Index column, Index vector, Index lane) {
      add(2 * column, real_units_[vector][lane]);
      add(2 * column + 1, imaginary_units_[vector][lane]);
    });
  }

 private:
  static constexpr Index kLanes = kVectorBytes / kBytes<double>;
  static constexpr Index kMostVectors = kStrip / kLanes;
  static constexpr Index kMostFolded = 32 * kKiB / kVectorBytes;
  static_assert(kAbreast * kLanes <= kSlack);
  using Lanes = Vector<double, kVectorBytes>::Type;
  using Units = Vector<Index, kVectorBytes>::Type;

  /// Where an echo's noise comes from.
  struct Taps {
    std::array<const double*, tones::kWidestWindow> runs;
    std::array<double, tones::kWidestWindow> weights;
  };

  template <class Visit>
  void for_columns(const Visit& visit) const {
    for (Index vector = 0; vector < vectors_; ++vector) {
      for (Index lane = 0; lane < kLanes; ++lane) {
        const Index column = is_folded_ ? lane * vectors_ + vector : vector * kLanes + lane;
        if (column < columns_.size()) visit(column, vector, lane);
      }
    }
  }

  void find_taps(const Targets& targets, Index target, Taps& taps) const {
    if (chirps_.window == nullptr) {
      if (chirps_.taps > 0) taps.runs[0] = chirps_.echo_run(targets, target, row_) + columns_.begin;
      taps.weights[0] = 1;
      return;
    }
    const auto [first, offset] = chirps_.stencil(targets.delays[target * chirps_.rows + row_]);
    for (int tap = 0; tap < chirps_.taps; tap += 4) {
      Vector<double, 32>::Type four;
      chirps_.window->weight(tap, offset, four);
      std::memcpy(&taps.weights[tap], &four, sizeof(four));
    }
    const auto phases = static_cast<unsigned>(chirps_.grid.phases);
    for (int tap = 0; tap < chirps_.taps; ++tap) {
      const unsigned sample = static_cast<unsigned>(first) + tap;
      if (std::cmp_greater_equal(tap, phases)) {
        taps.runs[tap] = taps.runs[tap - phases] + (is_folded_ ? kLanes : 1);
      } else if (is_folded_) {
        taps.runs[tap] = folded_ + (sample % phases * folded_length_ + sample / phases) * kLanes;
      } else {
        taps.runs[tap] = chirps_.fine_run(row_, sample) + columns_.begin;
      }
    }
  }

  void find_turns(const Targets& targets, Index target, Lanes* turns) const {
    Taps taps{};
    find_taps(targets, target, taps);
    const Ramp ramp =
        chirps_.ramp(targets.delays[target * chirps_.rows + row_], targets.gains[target]);
    for (Index at = 0; at < vectors_; at += kAbreast) {
      Lanes noise[kAbreast];
#pragma GCC unroll 8
      for (Index i = 0; i < kAbreast; ++i) noise[i] = sent_[at + i];
      for (int tap = 0; tap < chirps_.taps; ++tap) {
        const double* run = taps.runs[tap] + at * kLanes;
#pragma GCC unroll 8
        for (Index i = 0; i < kAbreast; ++i) {
          Lanes loaded;
          Window::load(loaded, run[i * kLanes]);
          noise[i] -= taps.weights[tap] * loaded;
        }
      }
#pragma GCC unroll 8
      for (Index i = 0; i < kAbreast; ++i)
        turns[at + i] = ramp.rate * since_[at + i] + ramp.start + noise[i];
    }
  }

  alignas(64) double folded_[kMostFolded * kLanes];
  alignas(64) Lanes since_[kMostVectors] = {};
  alignas(64) Lanes sent_[kMostVectors] = {};
  alignas(64) Units real_units_[kMostVectors] = {};
  alignas(64) Units imaginary_units_[kMostVectors] = {};
  Chirps chirps_;
  Index row_;
  Range columns_;
  Index vectors_;
  /// The vectors in one phase of the folded grid.
  Index folded_length_;
  bool is_folded_;
};

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(Context& context) : context_(context) {}

  void load(const Chirps& chirps) override { chirps_ = chirps; }
  void begin() override { sums_.assign(2 * chirps_.rows * chirps_.columns, 0); }
  std::vector<Index> finish() override { return std::exchange(sums_, {}); }

  void add(const Targets& targets) override {
    const int threads = context_.resources().threads;
    const Index across = ceil_div(chirps_.columns, kStrip);
    const Index strips = chirps_.rows * across;
    // With few strips, the threads divide the targets as well.
    const Index share =
        round_up(ceil_div(targets.count, ceil_div(Index{4} * threads, strips)), kTargetsPerBlock);
    const Index shares = ceil_div(targets.count, share);
    context_.parallel({0, strips * shares}, 1, threads, [&](Range one, int /*worker*/) {
      const Index first = one.begin / strips * share;
      const Index column = one.begin % across * kStrip;
      add_strip(targets, {first, std::min(first + share, targets.count)},
                one.begin % strips / across, {column, std::min(column + kStrip, chirps_.columns)});
    });
  }

 private:
  void add_strip(const Targets& targets, Range some, Index row, Range columns) {
    Index* sums = &sums_[2 * (row * chirps_.columns + columns.begin)];
    with_simd([&](auto width) {
      Strip<width> strip(chirps_, row, columns, some.size());
      for_pieces(some, kTargetsPerBlock, [&](Range block) { strip.add_block(targets, block); });
      if (some.size() == targets.count) {
        strip.finish([&](Index place, Index units) { sums[place] += units; });
      } else {
        strip.finish([&](Index place, Index units) { std::atomic_ref(sums[place]) += units; });
      }
    });
  }

  Context& context_;
  Chirps chirps_{};
  std::vector<Index> sums_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context) {
  return std::make_unique<CpuEngine>(context);
}

}  // namespace shardrun::beat
