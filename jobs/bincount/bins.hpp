// Bins whose contents do not depend on the order of their values, for every backend.
#pragma once

#include <bit>
#include <cstdint>

#include "shardrun/portable.hpp"

namespace shardrun::bincount {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

/// The value's bin, or −1 if it is not a whole number below `limit`.
template <class T>
SHARDRUN_INLINE Index bin_of(T value, Index limit) {
  if (!(value >= 0 && static_cast<double>(value) < static_cast<double>(limit))) return -1;
  const auto bin = static_cast<Index>(value);
  return static_cast<T>(bin) == value ? bin : -1;
}

/// A sum of weights in fixed point. Binary places are grouped in digits of 80, the same for all
/// weights, and a bin keeps the highest digit that any of its weights has, and the next. Lower ones
/// are dropped, weight by weight, so the order cannot matter. Each weight loses less than 2⁻⁸⁰ of
/// the largest, and a bin has room for 2⁴¹ of them.
struct alignas(32) WeightSum {
  static constexpr int kDigitBits = 80;
  /// Puts all weights from 2⁻⁴⁰ up to 2⁴⁰ at one place, the unit place.
  static constexpr int kExponentShift = 57;
  static constexpr int kUnitPlace = 13;
  static constexpr int kPlaceBits = 5;

  /// The high digit's sum, times 32, plus its place.
  Wide high = 0;
  Wide low = 0;

  [[nodiscard]] SHARDRUN_INLINE int place() const {
    return static_cast<int>(high & ((1 << kPlaceBits) - 1));
  }

  /// Two digits in pieces of 40 bits, from the highest. Up to 2²² weights' pieces may be added
  /// plainly.
  struct Pieces {
    std::int64_t at[4];
  };

  /// For a weight at the unit place, or zero. Every step is exact.
  static SHARDRUN_INLINE Pieces split(double weight) {
    const auto next_piece = [&](double shifter) {
      const double shifted = weight + shifter;
      weight -= shifted - shifter;
      return std::bit_cast<std::int64_t>(shifted) - std::bit_cast<std::int64_t>(shifter);
    };
    return {
        {next_piece(0x1.8p52), next_piece(0x1.8p12), next_piece(0x1.8p-28), next_piece(0x1.8p-68)}};
  }

  static SHARDRUN_INLINE WeightSum of(const Pieces& pieces, int place) {
    const auto join = [](Wide upper, int shift, Wide lower) {
      return static_cast<Wide>(static_cast<UnsignedWide>(upper) << shift) + lower;
    };
    return {join(join(pieces.at[0], 40, pieces.at[1]), kPlaceBits, 0) | place,
            join(pieces.at[2], 40, pieces.at[3])};
  }

  static SHARDRUN_INLINE int place_of(double weight) {
    const auto exponent = static_cast<int>(std::bit_cast<std::uint64_t>(weight) >> 52U & 0x7FFU);
    return (exponent + kExponentShift) / kDigitBits;
  }

  static SHARDRUN_INLINE WeightSum of(double weight) {
    const int place = place_of(weight);
    return of(split(weight * half_scale(kUnitPlace - place) * half_scale(kUnitPlace - place)),
              place);
  }

  /// 2 to the power of half the bits in this many digits. The whole could leave float64's range.
  static SHARDRUN_INLINE double half_scale(int digits) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(1023 + digits * kDigitBits / 2) << 52U);
  }

  SHARDRUN_INLINE WeightSum& operator+=(const WeightSum& other) {
    const int lead = place() - other.place();
    if (__builtin_expect(lead, 0) == 0) {
      high += other.high & ~Wide{(1 << kPlaceBits) - 1};
      low += other.low;
    } else if (lead == 1) {
      low += other.high >> kPlaceBits;
    } else if (lead < 0) {
      low = other.low + (lead == -1 ? high >> kPlaceBits : 0);
      high = other.high;
    }
    return *this;
  }

  [[nodiscard]] double value() const {
    // The low digit's sum has grown into the high one's places.
    const Wide carry = low >> kDigitBits;
    Wide whole = (high >> kPlaceBits) + carry;
    Wide rest = low - carry * (Wide{1} << kDigitBits);
    if (whole < 0) {  // With like signs, the two cannot cancel.
      whole += 1;
      rest -= Wide{1} << kDigitBits;
    }
    const auto size = [](Wide part) {
      const auto bits = static_cast<UnsignedWide>(part < 0 ? -part : part);
      return static_cast<double>(static_cast<std::uint64_t>(bits >> 64U)) * 0x1p64 +
             static_cast<double>(static_cast<std::uint64_t>(bits));
    };
    const double sum = (size(whole) + size(rest) * 0x1p-80) * (rest < 0 ? -0x1p-40 : 0x1p-40);
    return sum * half_scale(place() - kUnitPlace) * half_scale(place() - kUnitPlace);
  }
};

}  // namespace shardrun::bincount
