#include "io/plain_rows.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "shardrun/simd.hpp"

namespace shardrun {
namespace {

/// So many fit any 64-bit integer.
constexpr Index kMostDigits = 18;

bool is_decimal_digit(char letter) {
  return static_cast<unsigned char>(letter - '0') < 10;
}

/// Returns the end of the number at `at`, or null.
template <class T>
const char* take_number(const char* at, const char* end, std::uint64_t& cell) {
  T value = 0;
  const auto [stop, error] = std::from_chars(at, end, value);
  cell = std::bit_cast<std::uint64_t>(value);
  return error == std::errc() ? stop : nullptr;
}

/// Adds the digits at `at` to the end of `digits`, and returns their count.
Index take_digits(const char*& at, std::uint64_t& digits) {
  const char* start = at;
  for (; is_decimal_digit(*at); ++at) digits = 10 * digits + (*at - '0');
  return at - start;
}

const char* take_whole(const char* at, const char* end, bool is_signed, std::uint64_t& cell) {
  const char* next = at;
  std::uint64_t digits = 0;
  const Index count = take_digits(next, digits);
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
  if (end - first > 16 && std::all_of(first + 2, first + 16, is_decimal_digit))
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
    return (letter > ';') | is_decimal_digit(letter) | (letter == '-');
  };
  if (!lines.ends_with('\n') || starts_row(lines.front()) == 0) return std::nullopt;
  return with_simd([=](auto /*width*/) -> std::optional<Index> {
    std::uint32_t breaks = 1;
    std::uint8_t is_odd = 0;
    for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
      const char letter = lines[i];
      const char next = lines[i + 1];
      breaks += letter == '\n' ? 1 : 0;
      is_odd |= ((letter == '\n') & (starts_row(next) ^ 1)) | ((letter == '\r') & (next != '\n'));
    }
    return is_odd == 0 ? std::optional(breaks) : std::nullopt;
  });
}

bool PlainRows::stay_whole(std::string_view lines, std::span<Wholeness> types) const {
  constexpr Index kStep = 2 * kKiB;
  std::vector<Wholeness*> type_by_field(field_count);
  for (Index c = 0; c < columns.size(); ++c)
    type_by_field[columns.begin + c] = types[c].holds() ? &types[c] : nullptr;
  std::array<std::uint16_t, kStep + 1> stops{};
  Index field = 0;
  Index start = 0;
  Wholeness* type = type_by_field[0];
  for (Index first = 0; first < std::ssize(lines); first += kStep) {
    // Listing what is not a digit, without branches, spares a misprediction in every field.
    std::size_t found = 0;
    const std::string_view some = lines.substr(first, kStep);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < some.size(); ++i) {
      stops[found] = static_cast<std::uint16_t>(i);
      found += is_decimal_digit(some[i]) ? 0 : 1;
    }
    for (const Index stop : std::span(stops).first(found)) {
      const Index at = first + stop;
      const char letter = lines[at];
      if (letter == separator || letter == '\n') {
        const Index length = at - start - (at > start && lines[at - 1] == '\r' ? 1 : 0);
        if (length == 0 || (type != nullptr && length > kMostDigits) ||
            (letter == '\n') != (field + 1 == field_count))
          return false;
        field = letter == '\n' ? 0 : field + 1;
        start = at + 1;
        type = type_by_field[field];
      } else if (letter == '"') {
        return false;
      } else if (type != nullptr && letter != '\r') {
        if (letter != '-' || at != start || !is_decimal_digit(lines[at + 1]) || !type->is_signed)
          return false;
        type->is_unsigned = false;
      }
    }
  }
  return true;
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
  for (auto cell = cells.begin(); cell != cells.end();) {
    for (Index field = 0; field < field_count; ++field) {
      if (at == end) return false;
      if (field < columns.begin || field >= columns.end) {
        const char* start = at;
        while (*at != separator && *at != '"' && static_cast<unsigned char>(*at) >= ' ') ++at;
        if (at == start) return false;
      } else if (const Wholeness type = types[field - columns.begin]; type.holds()) {
        at = take_whole(at, end, type.is_signed, *cell++);
      } else {
        at = take_real(at, end, *cell++);
      }
      if (at == nullptr) return false;
      const bool is_last = field + 1 == field_count;
      if (is_last && *at == '\r') ++at;
      if (*at++ != (is_last ? '\n' : separator)) return false;
    }
  }
  return at == end;
}

}  // namespace shardrun
