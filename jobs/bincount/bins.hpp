// Bins whose contents do not depend on the order of their values, for every backend.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "shardrun/portable.hpp"

namespace shardrun::bincount {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

/// The value's bin, or −1 if it is not a whole number below `limit`.
template <class T>
SHARDRUN_INLINE Index bin_of(T value, Index limit) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(limit)
               ? static_cast<Index>(value)
               : -1;
  }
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
    const Wide whole = (high >> kPlaceBits) + (low >> kDigitBits);
    const auto cut = [](Wide bits) { return static_cast<std::int64_t>(bits); };
    const double top = static_cast<double>(cut(whole >> 80)) * 0x1p40 + low_bits(cut(whole >> 40));
    return add_fraction(top, cut(whole), cut(low >> 40), cut(low)) *
           half_scale(place() - kUnitPlace) * half_scale(place() - kUnitPlace);
  }

  /// `of(pieces, kUnitPlace).value()`, without the wide integers.
  static SHARDRUN_INLINE double value_of(const Pieces& pieces) {
    const std::int64_t third = pieces.at[2] + (pieces.at[3] >> 40);
    const std::int64_t second = pieces.at[1] + (third >> 40);
    return add_fraction(static_cast<double>(pieces.at[0] + (second >> 40)), second, third,
                        pieces.at[3]);
  }

 private:
  static SHARDRUN_INLINE double low_bits(std::int64_t piece) {
    return static_cast<double>(piece & ((std::int64_t{1} << 40) - 1));
  }

  /// Only the whole part has a sign. From there down, a step that cancels is exact.
  static SHARDRUN_INLINE double add_fraction(double whole, std::int64_t second, std::int64_t third,
                                             std::int64_t fourth) {
    return whole + low_bits(second) * 0x1p-40 + low_bits(third) * 0x1p-80 +
           low_bits(fourth) * 0x1p-120;
  }
};

/// What the output holds for a bin.
inline Index count_in(Index bin) {
  return bin;
}
inline double count_in(const WeightSum& bin) {
  return bin.value();
}

template <class Bin>
using Count = decltype(count_in(Bin()));

}  // namespace shardrun::bincount
