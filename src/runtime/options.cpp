#include "shardrun/options.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "io/complex.hpp"
#include "io/formats.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr std::string_view kSizeUnits = "KMGT";

Index parse_integer(const Option& option, std::string_view text) {
  if (const auto value = parse_whole<Index>(text)) return *value;
  double real = 0;  // 5e6 is a whole number too.
  if (!parse_number(text, real) || real != std::floor(real) || std::abs(real) > 0x1p53) {
    refuse("--{} needs a whole number, not '{}'", option.name, excerpt(text));
  }
  return static_cast<Index>(real);
}

Index parse_size(const Option& option, const std::string& text) {
  std::string capitals = text;
  for (char& letter : capitals) {
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  }
  std::string_view rest = capitals;
  if (rest.ends_with('B')) rest.remove_suffix(rest.ends_with("IB") ? 2 : 1);
  const auto unit = rest.empty() ? std::string_view::npos : kSizeUnits.find(rest.back());
  const int power = unit == std::string_view::npos ? 0 : static_cast<int>(unit) + 1;
  if (power > 0) rest.remove_suffix(1);
  double number = 0;
  const double bytes = parse_number(trim(rest), number) ? std::ldexp(number, 10 * power) : 0;
  if (!(bytes >= 1 && bytes <= 0x1p53)) {
    refuse("--{} needs a size such as 512M or 70G, not '{}'", option.name, excerpt(text));
  }
  return static_cast<Index>(bytes);
}

Arguments::Value parse(const Option& option, const std::string& text, int threads) {
  switch (option.kind) {
    case Kind::Integer:
      return parse_integer(option, text);
    case Kind::Size:
      return parse_size(option, text);
    case Kind::Real: {
      double value = 0;
      if (!parse_number(text, value)) {
        refuse("--{} needs a number such as 0.8, not '{}'", option.name, excerpt(text));
      }
      return value;
    }
    case Kind::Array:
      // An id may have more digits than float64 holds.
      if (const Index whole = parse_whole<Index>(text).value_or(0);
          option.takes_number && whole >= Index{1} << 53)
        return Array::of(text, {}, std::vector{whole});
      if (double number = 0; option.takes_number && parse_number(text, number))
        return Array::of(text, {}, std::vector{number});
      if (text != "-") {
        Array array = Array::open(text, threads);
        if (option.takes_any_shape && !array.provenance().doubt.empty())
          refuse("{}", array.provenance().doubt);
        return array;
      }
      if (!option.takes_requests)
        refuse("--{} cannot read standard input; name a file", option.name);
      return text;
    case Kind::Texts:
    case Kind::NamedArrays:
      return Texts{text};
    case Kind::Table:
      return open_table(text, threads);
    default:
      return text;
  }
}

NamedArrays open_named(const Option& option, const Texts& texts, int threads) {
  NamedArrays arrays;
  for (const std::string& text : texts) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos)
      refuse("--{} needs {}, not '{}'", option.name, option.value, text);
    arrays.emplace_back(text.substr(0, equals), Array::open(text.substr(equals + 1), threads));
  }
  return arrays;
}

void check(const Option& option, const Arguments::Value& value) {
  const auto* whole = std::get_if<Index>(&value);
  const auto* real = std::get_if<double>(&value);
  const auto* text = std::get_if<std::string>(&value);
  switch (option.kind) {
    case Kind::Flag:
      if (!std::holds_alternative<bool>(value)) refuse("--{} takes no value", option.name);
      return;
    case Kind::Integer:
    case Kind::Size:
      if (whole == nullptr) refuse("--{} needs a whole number", option.name);
      if (*whole < option.least) refuse("--{} must be at least {}", option.name, option.least);
      if (*whole > option.most) refuse("--{} must be at most {}", option.name, option.most);
      return;
    case Kind::Real:
      if (real == nullptr || !std::isfinite(*real))
        refuse("--{} needs a finite number", option.name);
      return;
    case Kind::Choice:
      for (std::string_view choices = option.value; !choices.empty() && text != nullptr;) {
        if (take_until(choices, '|') == *text) return;
      }
      refuse("--{} must be one of {}", option.name, option.value);
    case Kind::Texts:
      if (!std::holds_alternative<Texts>(value)) refuse("--{} needs {}", option.name, option.value);
      return;
    case Kind::NamedArrays:
    case Kind::Table:
      if (!std::holds_alternative<NamedArrays>(value))
        refuse("--{} needs named arrays", option.name);
      return;
    case Kind::Array:
      if (std::holds_alternative<Array>(value)) return;
      [[fallthrough]];
    default:
      if (text == nullptr || text->empty()) refuse("--{} needs {}", option.name, option.value);
  }
}

}  // namespace

bool parse_number(std::string_view text, double& value) {
  const auto parsed = parse_whole<double>(text);
  value = parsed.value_or(0);
  return parsed.has_value();
}

std::string format_size(Index bytes) {
  std::string_view unit;
  for (std::size_t i = 0; i < kSizeUnits.size() && (bytes >= 10 * kKiB || bytes % kKiB == 0); ++i) {
    bytes = ceil_div(bytes, kKiB);
    unit = kSizeUnits.substr(i, 1);
  }
  return fmt::format("{}{}", bytes, unit.empty() ? " bytes" : unit);
}

Arguments Arguments::resolve(const std::vector<Option>& options, int threads) const {
  for (const auto& given : values_) {
    const auto declares = [&](const Option& option) { return option.name == given.first; };
    if (std::none_of(options.begin(), options.end(), declares)) {
      refuse("there is no option --{}; see --help", given.first);
    }
  }
  Arguments resolved;
  for (const Option& option : options) {
    if (!has(option.name) && option.fallback.empty()) {
      if (option.required) refuse("--{} {} is required; see --help", option.name, option.value);
      continue;
    }
    Value value = has(option.name) ? values_.at(option.name) : option.fallback;
    if (const auto* text = std::get_if<std::string>(&value)) value = parse(option, *text, threads);
    if (const auto* whole = std::get_if<Index>(&value);
        whole != nullptr && option.kind == Kind::Real) {
      value = static_cast<double>(*whole);
    }
    if (const auto* texts = std::get_if<Texts>(&value);
        texts != nullptr && option.kind == Kind::NamedArrays) {
      value = open_named(option, *texts, threads);
    }
    check(option, value);
    resolved.set(option.name, std::move(value));
    if (!has(option.name) || is_default(option.name)) resolved.defaults_.insert(option.name);
  }
  for_each_array(resolved, [&](const std::string& name, const Array& array) {
    if (is_complex(array.dtype()) &&
        !std::ranges::find(options, name, &Option::name)->takes_complex)
      refuse_complex(array.name());
  });
  return resolved;
}

}  // namespace shardrun
