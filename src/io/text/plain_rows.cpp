#include "io/text/plain_rows.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "io/text.hpp"
#include "math/simd.hpp"

namespace shardrun {
namespace {

/// So many fit any 64-bit integer.
constexpr Index kMostDigits = 18;

constexpr std::size_t kMarked = 64;

/// A bit for each of `kMarked` letters.
struct Marks {
  std::uint64_t digits;
  std::uint64_t separators;
  std::uint64_t breaks;

  [[nodiscard]] std::uint64_t ends() const { return separators | breaks; }
};

Marks mark(std::string_view letters, char separator) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::FixedTag<std::uint8_t, 16> tag;
  std::array<std::uint8_t, kMarked> padded;
  const auto* from = reinterpret_cast<const std::uint8_t*>(letters.data());
  if (letters.size() < kMarked) {
    padded.fill(0);
    std::ranges::copy(letters, padded.begin());
    from = padded.data();
  }
  const auto bits = [&](auto mask) -> std::uint64_t {
    std::uint64_t some = 0;
    hn::StoreMaskBits(tag, mask, reinterpret_cast<std::uint8_t*>(&some));
    return some;
  };
  Marks marks{};
  for (std::size_t first = 0; first < kMarked; first += 16) {
    const auto some = hn::LoadU(tag, from + first);
    marks.digits |= bits(some - hn::Set(tag, '0') < hn::Set(tag, 10)) << first;
    marks.separators |= bits(some == hn::Set(tag, separator)) << first;
    marks.breaks |= bits(some == hn::Set(tag, '\n')) << first;
  }
  return marks;
}

/// The digits that follow `kMostDigits` others. `before` has those of the letters before these.
std::uint64_t ends_of_long_runs(std::uint64_t digits, std::uint64_t before) {
  static_assert(kMostDigits == 1 + 2 + 4 + 8 + 3);
  for (const unsigned shift : {1, 2, 4, 8, 3}) {
    digits &= digits << shift | before >> (64 - shift);
    before &= before << shift;
  }
  return digits;
}

/// Returns the end of the number at `at`, or null.
template <class T>
const char* take_number(const char* at, const char* end, std::uint64_t& cell) {
  T value = 0;
  const auto [stop, error] = std::from_chars(at, end, value);
  cell = std::bit_cast<std::uint64_t>(value);
  // An integer so large may have been rounded, which the Dialect checks.
  if constexpr (std::is_floating_point_v<T>) {
    if (std::abs(value) >= 0x1p53 && std::all_of(at + 1, stop, is_digit)) return nullptr;
  }
  return error == std::errc() ? stop : nullptr;
}

/// Adds the digits at `at` to the end of `digits`, and returns their count.
Index take_digits(const char*& at, std::uint64_t& digits) {
  const char* start = at;
  for (; is_digit(*at); ++at) digits = 10 * digits + (*at - '0');
  return at - start;
}

/// Takes eight digits at once if they are there, by joining neighbours into pairs, fours and all.
std::uint64_t take_eight_digits(const char*& at, const char* end) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  if (end - at <= 8) return 0;
  std::uint64_t digits = 0;
  std::memcpy(&digits, at, sizeof(digits));
  digits ^= '0' * kEachByte;
  if ((((digits + (0x80 - 10) * kEachByte) | digits) & 0x80 * kEachByte) != 0) return 0;
  at += 8;
  const std::uint64_t pairs = (digits * 10 + (digits >> 8U)) & 0x00FF00FF00FF00FF;
  const std::uint64_t fours = (pairs * 100 + (pairs >> 16U)) & 0x0000FFFF0000FFFF;
  return (fours * 10'000 + (fours >> 32U)) & 0xFFFFFFFF;
}

const char* take_whole(const char* at, const char* end, bool is_signed, std::uint64_t& cell) {
  const char* next = at;
  std::uint64_t digits = take_eight_digits(next, end);
  take_digits(next, digits);
  const Index count = next - at;
  cell = digits;
  if (count > 0 && count <= kMostDigits) return next;
  return is_signed ? take_number<Index>(at, end, cell) : take_number<std::uint64_t>(at, end, cell);
}

/// With 15 digits at most and no exponent, one division rounds correctly, and sooner.
const char* take_real(const char* at, const char* end, std::uint64_t& cell) {
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const char* first = at + (*at == '-' ? 1 : 0);
  // Most long numbers show here, before any work is lost on them.
  if (end - first > 16 && std::all_of(first + 2, first + 16, is_digit))
    return take_number<double>(at, end, cell);
  const char* next = first;
  std::uint64_t digits = 0;
  const Index whole = take_digits(next, digits);
  const Index fraction = *next == '.' ? take_digits(++next, digits) : 0;
  if (whole == 0 || whole + fraction > 15 || *next == 'e' || *next == 'E')
    return take_number<double>(at, end, cell);
  cell = std::bit_cast<std::uint64_t>(static_cast<double>(static_cast<Index>(digits)) /
                                      kPowers[fraction]) |
         (first > at ? 1ULL << 63U : 0);
  return next;
}

}  // namespace

std::optional<Index> PlainRows::count(std::string_view lines) {
  const auto starts_row = [](char letter) {
    return (letter > ';') | is_digit(letter) | (letter == '-');
  };
  if (!lines.ends_with('\n') || starts_row(lines.front()) == 0) return std::nullopt;
  return with_simd([=](auto /*width*/) -> std::optional<Index> {
    std::uint32_t breaks = 1;
    std::uint8_t is_odd = 0;
    for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
      const char letter = lines[i];
      const char next = lines[i + 1];
      breaks += letter == '\n' ? 1 : 0;
      is_odd |= ((letter == '\n') & (starts_row(next) ^ 1)) | ((letter == '\r') & (next != '\n')) |
                (letter == '"');
    }
    return is_odd == 0 ? std::optional(breaks) : std::nullopt;
  });
}

bool PlainRows::stay_whole(std::string_view lines, std::span<Wholeness> types) const {
  std::vector<Wholeness*> type_by_field(field_count);
  for (Index c = 0; c < columns.size(); ++c)
    type_by_field[columns.begin + c] = types[c].holds() ? &types[c] : nullptr;
  return with_simd([lines, type_of = type_by_field.data(), form = *this](auto /*width*/) {
    Marks before{0, 0, 1ULL << 63U};
    // With the separators of the block up to a letter, this gives the letter's field.
    Index passed = 0;
    for (std::size_t first = 0; first < lines.size(); first += kMarked) {
      const std::string_view block = lines.substr(first, kMarked);
      const Marks marks = mark(block, form.separator);
      const std::uint64_t starts = marks.ends() << 1U | before.ends() >> 63U;
      if ((starts & marks.ends()) != 0) return false;
      // Separators, and the digits of short numbers, need no look.
      auto others =
          ~(marks.digits | marks.separators) | ends_of_long_runs(marks.digits, before.digits);
      for (others &= ~0ULL >> (kMarked - block.size()); others != 0; others &= others - 1) {
        const char* at = &block[std::countr_zero(others)];
        const std::uint64_t bit = others & (0 - others);
        const Index field = passed + std::popcount(marks.separators & (bit - 1));
        const bool is_start = (starts & bit) != 0;
        if (*at == '\n') {
          if (field + 1 != form.field_count) return false;
          passed -= field;
        } else if (*at == '"' || (*at == '\r' && is_start) || field >= form.field_count) {
          return false;
        } else if (Wholeness* type = type_of[field]; type != nullptr && *at != '\r') {
          if (*at != '-' || !is_start || !is_digit(at[1]) || !type->is_signed) return false;
          type->is_unsigned = false;
        }
      }
      passed += std::popcount(marks.separators);
      before = marks;
    }
    return true;
  });
}

bool PlainRows::parse(std::string_view lines, std::span<const Wholeness> types,
                      std::span<std::uint64_t> cells) const {
  std::string pointed;
  if (!lines.ends_with('\n') || (has_decimal_commas && lines.find('.') != std::string_view::npos))
    return false;
  if (has_decimal_commas) {
    pointed.resize(lines.size());
    std::ranges::transform(lines, pointed.begin(),
                           [](char letter) { return letter == ',' ? '.' : letter; });
    lines = pointed;
  }
  const char* at = lines.data();
  const char* end = at + lines.size();
  // Copies, since for all the compiler knows a cell's store could change the members.
  const char between = separator;
  const bool may_close = may_end_in_separator;
  const Index count = field_count;
  const Range selected = columns;
  for (auto cell = cells.begin(); cell != cells.end();) {
    if (at == end) return false;
    for (Index field = 0;; ++field) {
      if (field < selected.begin || field >= selected.end) {
        const char* start = at;
        while (*at != between && *at != '"' && static_cast<unsigned char>(*at) >= ' ') ++at;
        if (at == start) return false;
      } else if (const Wholeness& type = types[field - selected.begin]; type.holds()) {
        at = take_whole(at, end, type.is_signed, *cell++);
      } else {
        at = take_real(at, end, *cell++);
      }
      if (at == nullptr) return false;
      if (field + 1 == count) break;
      if (*at++ != between) return false;
    }
    if (may_close && *at == between) ++at;
    if (*at == '\r') ++at;
    if (*at++ != '\n') return false;
  }
  return at == end;
}

}  // namespace shardrun
