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
/// Vectors that go side by side, to fill the wait for each multiply-add.
constexpr Index kAbreast = 4;

/// Where an echo's noise comes from.
struct Taps {
  std::array<const double*, tones::kWidestWindow> runs;
  std::array<double, tones::kWidestWindow> weights;

  Taps(const Chirps& chirps, const Targets& targets, Index target, Index row) {
    if (chirps.window == nullptr) {
      if (chirps.taps > 0) runs[0] = chirps.echo_run(targets, target, row);
      weights[0] = 1;
      return;
    }
    const auto [first, offset] = chirps.stencil(targets.delays[target * chirps.rows + row]);
    for (int tap = 0; tap < chirps.taps; tap += 4) {
      Vector<double, 32>::Type four;
      chirps.window->weight(tap, offset, four);
      std::memcpy(&weights[tap], &four, sizeof(four));
    }
    for (int tap = 0; tap < chirps.taps; ++tap) {
      runs[tap] = tap < chirps.grid.phases
                      ? chirps.fine_run(row, static_cast<unsigned>(first) + tap)
                      : runs[tap - chirps.grid.phases] + 1;
    }
  }
};

/// Some columns of one row, padded to whole vectors.
template <int kVectorBytes>
class Strip {
 public:
  Strip(const Chirps& chirps, Index row, Range columns)
      : chirps_(chirps),
        row_(row),
        first_(columns.begin),
        length_(round_up(columns.size(), kAbreast * kLanes)) {
    std::copy_n(chirps.since + row * chirps.columns + first_, columns.size(), since_);
    std::copy_n(chirps.sent + row * chirps.columns + first_, columns.size(), sent_);
  }

  void add_block(const Targets& targets, Range block) {
    Lanes real[kStrip / kLanes] = {};
    Lanes imaginary[kStrip / kLanes] = {};
    Lanes turns[kStrip / kLanes];
    for (Index target = block.begin; target < block.end; ++target) {
      find_turns(targets, target, turns);
      const double size = targets.gains[target].size;
      for (Index i = 0; i < length_ / kLanes; i += kAbreast)
        add_phasors<kAbreast>(size, turns + i, real + i, imaginary + i);
    }
    for (Index i = 0; i < length_ / kLanes; ++i) {
      for (Index lane = 0; lane < kLanes; ++lane) {
        units[2 * (i * kLanes + lane)] += static_cast<Index>(real[i][lane]);
        units[2 * (i * kLanes + lane) + 1] += static_cast<Index>(imaginary[i][lane]);
      }
    }
  }

  Index units[2 * kStrip] = {};

 private:
  static constexpr Index kLanes = kVectorBytes / kBytes<double>;
  static_assert(kAbreast * kLanes <= kSlack);
  using Lanes = Vector<double, kVectorBytes>::Type;

  void find_turns(const Targets& targets, Index target, Lanes* turns) const {
    const Taps taps(chirps_, targets, target, row_);
    const Ramp ramp =
        chirps_.ramp(targets.delays[target * chirps_.rows + row_], targets.gains[target]);
    for (Index at = 0; at < length_; at += kAbreast * kLanes) {
      Lanes noise[kAbreast];
      Lanes loaded;
#pragma GCC unroll 4
      for (Index i = 0; i < kAbreast; ++i) Window::load(noise[i], sent_[at + i * kLanes]);
      for (int tap = 0; tap < chirps_.taps; ++tap) {
        const double* run = taps.runs[tap] + first_ + at;
#pragma GCC unroll 4
        for (Index i = 0; i < kAbreast; ++i) {
          Window::load(loaded, run[i * kLanes]);
          noise[i] -= taps.weights[tap] * loaded;
        }
      }
#pragma GCC unroll 4
      for (Index i = 0; i < kAbreast; ++i) {
        Window::load(loaded, since_[at + i * kLanes]);
        turns[at / kLanes + i] = ramp.rate * loaded + ramp.start + noise[i];
      }
    }
  }

  Chirps chirps_;
  Index row_;
  Index first_;
  Index length_;
  alignas(64) double since_[kStrip] = {};
  alignas(64) double sent_[kStrip] = {};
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
      Strip<width> strip(chirps_, row, columns);
      for_pieces(some, kTargetsPerBlock, [&](Range block) { strip.add_block(targets, block); });
      if (some.size() == targets.count) {
        for (Index i = 0; i < 2 * columns.size(); ++i) sums[i] += strip.units[i];
      } else {
        for (Index i = 0; i < 2 * columns.size(); ++i) std::atomic_ref(sums[i]) += strip.units[i];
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
