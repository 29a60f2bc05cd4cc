// Bins whose contents do not depend on the order of their values, for every backend.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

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
struct WeightSum {
  static constexpr int kDigitBits = 80;
  /// Puts all weights from 2⁻⁴⁰ to 2⁴⁰ in one digit, so that bins seldom change theirs.
  static constexpr int kExponentShift = 57;
  static constexpr int kPlaceBits = 5;

  /// The high digit's sum, times 32, plus its place.
  Wide high = 0;
  Wide low = 0;

  [[nodiscard]] SHARDRUN_INLINE int place() const {
    return static_cast<int>(high & ((1 << kPlaceBits) - 1));
  }

  static SHARDRUN_INLINE WeightSum of(double weight) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &weight, sizeof(bits));
    const auto stored_exponent = static_cast<unsigned>(bits >> 52U) & 0x7FFU;
    const std::uint64_t mantissa =
        (bits & ((1ULL << 52U) - 1)) | (stored_exponent == 0 ? 0 : 1ULL << 52U);
    const unsigned exponent = (stored_exponent == 0 ? 1 : stored_exponent) + kExponentShift;
    // The mantissa's highest bit is this far up its digit.
    const unsigned top = exponent % kDigitBits;
    const UnsignedWide aligned = static_cast<UnsignedWide>(mantissa) << top;
    const auto sign = static_cast<Wide>(static_cast<std::int64_t>(bits) >> 63U);
    const auto high = static_cast<Wide>(
        top < 64 ? aligned >> 52U : static_cast<UnsignedWide>(mantissa) << (top - 52));
    const auto low = static_cast<Wide>(
        static_cast<UnsignedWide>(static_cast<std::uint64_t>(aligned) & ((1ULL << 52U) - 1))
        << (kDigitBits - 52));
    return {((high ^ sign) - sign) * (1 << kPlaceBits) + exponent / kDigitBits,
            (low ^ sign) - sign};
  }

  SHARDRUN_INLINE WeightSum& operator+=(const WeightSum& other) {
    const int lead = place() - other.place();
    if (lead == 0) {
      high += other.high - other.place();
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
    const double sum = static_cast<double>(whole) + static_cast<double>(rest) * 0x1p-80;
    return std::ldexp(sum, place() * kDigitBits - kExponentShift - 1023);
  }
};

}  // namespace shardrun::bincount
