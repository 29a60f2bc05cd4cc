#include "filter/condition.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "shardrun/error.hpp"
#include "shardrun/options.hpp"

namespace shardrun::filter {
namespace {

/// It holds every 64-bit integer exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool parse(std::string_view text, Number& number) {
  if (text == "true" || text == "True") text = "1";
  if (text == "false" || text == "False") text = "0";
  double rounded = 0;
  if (!parse_number(text, rounded)) return false;
  if (text.starts_with('+')) text.remove_prefix(1);
  std::from_chars(text.begin(), text.end(), number);
  return true;
}

/// As NumPy does, a number is first rounded to the type of a float column.
template <class T>
T rounded_for(DType dtype, Number number) {
  auto value = static_cast<T>(static_cast<double>(number));
  if (dtype.bytes == 2 && std::isfinite(value) && value != 0) {
    const int last_place = std::max(std::ilogb(value) - 10, -24);
    value = std::ldexp(std::rint(std::ldexp(value, -last_place)), last_place);
    if (std::abs(value) > 65504) value *= std::numeric_limits<T>::infinity();
  }
  return value;
}

template <class T>
Interval<T> interval_for(std::string_view sign, Number number, DType dtype) {
  using Limits = std::numeric_limits<T>;
  const bool is_inverted = sign == "!=";
  const Interval<T> empty{1, 0, is_inverted};
  Number low = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  Number high = Limits::has_infinity ? Limits::infinity() : Limits::max();
  if constexpr (Limits::has_infinity) number = rounded_for<T>(dtype, number);
  if (std::isnan(number) || (sign == "<" && number <= low) || (sign == ">" && number >= high))
    return empty;

  // The nearest values of T at or beyond the number, on each side.
  Number above = Limits::is_integer ? std::ceil(number) : number;
  Number below = Limits::is_integer ? std::floor(number) : number;
  if (sign == ">" && above == number)
    above =
        Limits::is_integer ? above + 1 : std::nextafter(static_cast<T>(number), Limits::infinity());
  if (sign == "<" && below == number)
    below = Limits::is_integer ? below - 1
                               : std::nextafter(static_cast<T>(number), -Limits::infinity());
  if (!sign.starts_with('<')) low = std::max(low, above);
  if (!sign.starts_with('>')) high = std::min(high, below);
  return low <= high ? Interval<T>{static_cast<T>(low), static_cast<T>(high), is_inverted} : empty;
}

}  // namespace

Condition::Condition(const std::string& text, const NamedArrays& columns) {
  const std::string_view whole = text;
  const std::size_t start = std::min(whole.find_first_of("=!<>"), whole.size());
  const std::string_view sign = whole.substr(start, whole.find_first_not_of("=!<>", start) - start);
  constexpr std::array kSigns{"==", "!=", "<", "<=", ">", ">="};
  Number number = 0;
  if (std::find(kSigns.begin(), kSigns.end(), sign) == kSigns.end() ||
      !parse(without_blanks(whole.substr(start + sign.size())), number)) {
    refuse(
        "--where '{}' is not a column, one of {}, and a number; quote it, and repeat --where for "
        "each condition",
        text, fmt::join(kSigns, " "));
  }
  std::vector<std::string_view> names;
  for (const auto& named : columns) names.emplace_back(named.first);
  column =
      std::find(names.begin(), names.end(), without_blanks(whole.substr(0, start))) - names.begin();
  if (column == names.size())
    refuse("--where '{}' names no column; choose from: {}", text, fmt::join(names, ", "));
  const DType dtype = columns[column].second.dtype();
  with_compute_type(dtype,
                    [&]<class T>(T /*type*/) { interval = interval_for<T>(sign, number, dtype); });
}

}  // namespace shardrun::filter
