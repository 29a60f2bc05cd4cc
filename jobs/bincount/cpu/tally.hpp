// One thread's table, in a form that is quick to add rows to.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "bincount/bins.hpp"
#include "math/simd.hpp"
#include "shardrun/blocks.hpp"

namespace shardrun::bincount {

/// Some rows' bins and weights, checked.
struct Block {
  std::span<const std::int32_t> bins;
  std::span<const double> weights;
  Index bins_needed;
};

/// `add` takes in a block. `take` empties a bin below `size()`, which different threads may do for
/// different bins. `take_count` does the same, and gives the value for the output. `absorb` takes
/// some bins of another tally into this one's first. `restart` may follow the taking of all bins.
template <class Bin>
class Tally;

/// Its counts have 32 bits, so it must be emptied before they can overflow.
template <>
class Tally<Index> {
 public:
  static constexpr Index kBinBytes = kBytes<std::uint32_t>;

  [[nodiscard]] Index size() const { return std::ssize(counts_); }
  void grow(Index bins) { counts_.resize(std::max(size(), bins)); }

  void add(const Block& block) {
    grow(block.bins_needed);
    const std::int32_t* bins = block.bins.data();
    const Index count = std::ssize(block.bins);
    const Index copied = block.bins_needed <= kCopiedBins ? count / 16 * 16 : 0;
    if (copied > 0) copies_.resize(kCopies * kCopiedBins);
    std::uint32_t* small = copies_.data();
    for (Index i = 0; i < copied; i += 16) {
      __builtin_prefetch(bins + i + count);
#pragma GCC unroll 16
      for (Index j = 0; j < 16; ++j) ++small[j % kCopies * kCopiedBins + bins[i + j]];
    }
    std::uint32_t* counts = counts_.data();
#pragma GCC unroll 4
    for (Index i = copied; i < count; ++i) ++counts[bins[i]];
  }

  Index take(Index bin) {
    Index count = std::exchange(counts_[bin], 0);
    if (bin < kCopiedBins) {
      for (Index at = bin; at < std::ssize(copies_); at += kCopiedBins)
        count += std::exchange(copies_[at], 0);
    }
    return count;
  }
  Index take_count(Index bin) { return take(bin); }
  void absorb(Tally& other, Range bins) {
    for (Index i = 0; i < bins.size(); ++i) counts_[i] += other.take(bins.begin + i);
  }
  void restart() {}

 private:
  /// Equal values in a row would wait on one another, so a small table has several copies.
  static constexpr Index kCopies = 4;
  /// Not a power of two, so that the copies fall in different cache sets.
  static constexpr Index kCopiedBins = 1040;

  std::vector<std::uint32_t> counts_;
  /// [copy][bin]
  std::vector<std::uint32_t> copies_;
};

/// An ordinary weight is split into four pieces, which one vector operation adds to its bin.
template <>
class Tally<WeightSum> {
 public:
  static constexpr Index kBinBytes = 2 * kBytes<WeightSum>;

  [[nodiscard]] Index size() const { return std::ssize(quads_); }
  void grow(Index bins) { quads_.resize(std::max(size(), bins)); }

  void add(const Block& block) {
    grow(block.bins_needed);
    if (in_quads_ + std::ssize(block.bins) > kMostInQuad) {
      rest_.resize(quads_.size());
      for (Index bin = 0; bin < size(); ++bin) rest_[bin] += take_quad(bin);
      in_quads_ = 0;
    }
    in_quads_ += std::ssize(block.bins);
    with_simd([this, block, quads = quads_.data()](auto /*width*/) {
      for_pieces({0, std::ssize(block.bins)}, kAtOnce, [&](Range rows) {
        const std::int32_t* bins = &block.bins[rows.begin];
        const double* weights = &block.weights[rows.begin];
        WeightSum::Pieces pieces[kAtOnce];
        if (!split_ordinary(weights, rows.size(), pieces))
          return add_plainly(bins, weights, rows.size());
        for (Index i = 0; i < kAtOnce; i += 8) __builtin_prefetch(weights + i + block.bins.size());
#pragma GCC unroll 4
        for (Index i = 0; i < rows.size(); ++i)
          quads[bins[i]].pieces += __builtin_bit_cast(Quad, pieces[i]);
      });
    });
  }

  SHARDRUN_INLINE WeightSum take(Index bin) {
    WeightSum sum = take_quad(bin);
    if (bin < std::ssize(rest_)) sum += std::exchange(rest_[bin], {});
    return sum;
  }
  SHARDRUN_INLINE double take_count(Index bin) {
    return rest_.empty() ? WeightSum::value_of(take_pieces(bin)) : take(bin).value();
  }
  void absorb(Tally& other, Range bins) {
    if (other.rest_.empty() && in_quads_ + other.in_quads_ <= kMostInQuad) {
      in_quads_ += other.in_quads_;
      for (Index i = 0; i < bins.size(); ++i)
        quads_[i].pieces += std::exchange(other.quads_[bins.begin + i], {}).pieces;
    } else {
      rest_.resize(quads_.size());
      for (Index i = 0; i < bins.size(); ++i) rest_[i] += other.take(bins.begin + i);
    }
  }
  void restart() { in_quads_ = 0; }

 private:
  /// The last piece's low bits are always zero, so they count the weights that are not: a zero
  /// weight must not give a bin the unit place.
  using Quad = std::int64_t __attribute__((vector_size(32), aligned(8)));
  static constexpr Index kMostInQuad = Index{1} << 22;
  static constexpr Index kAtOnce = 64;

  struct alignas(32) StoredQuad {
    Quad pieces{};
  };

  /// False unless all are zero or at the unit place.
  static SHARDRUN_INLINE bool split_ordinary(const double* weights, Index count,
                                             WeightSum::Pieces* pieces) {
    constexpr auto kLeast = std::bit_cast<std::int64_t>(0x1p-40);
    constexpr auto kMost = std::bit_cast<std::int64_t>(0x1p40) - 1;
    std::int64_t outside = 0;
    for (Index i = 0; i < count; ++i) {
      // Sizes are in the order of their bits. This is negative for one that is outside and not
      // zero.
      const std::int64_t size = std::bit_cast<std::int64_t>(weights[i]) & INT64_MAX;
      outside |= ((size - kLeast) & -size) | (kMost - size);
    }
    if (outside < 0) return false;
    for (Index i = 0; i < count; ++i) {
      const auto [at] = WeightSum::split(weights[i]);
      pieces[i] = {{at[0], at[1], at[2], at[3] + (weights[i] != 0 ? 1 : 0)}};
    }
    return true;
  }

  void add_plainly(const std::int32_t* bins, const double* weights, Index count) {
    rest_.resize(quads_.size());
    for (Index i = 0; i < count; ++i) rest_[bins[i]] += WeightSum::of(weights[i]);
  }

  SHARDRUN_INLINE WeightSum::Pieces take_pieces(Index bin) {
    Quad& quad = quads_[bin].pieces;
    const WeightSum::Pieces pieces{{quad[0], quad[1], quad[2], quad[3] & -(2 * kMostInQuad)}};
    quad = Quad{};
    return pieces;
  }

  SHARDRUN_INLINE WeightSum take_quad(Index bin) {
    const int place = WeightSum::kUnitPlace * static_cast<int>(quads_[bin].pieces[3] != 0);
    return WeightSum::of(take_pieces(bin), place);
  }

  std::vector<StoredQuad> quads_;
  Index in_quads_ = 0;
  /// Other weights, and quads that were full. It stays empty until there are some.
  std::vector<WeightSum> rest_;
};

}  // namespace shardrun::bincount
