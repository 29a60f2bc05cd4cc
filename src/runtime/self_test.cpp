#include "runtime/self_test.hpp"

#include <algorithm>

#include "io/complex.hpp"

namespace shardrun {

Arguments small_sizes(const JobSpec& generator) {
  const Arguments defaults = Arguments().resolve(generator.options);
  Arguments sizes;
  for (const auto& [name, value] : defaults.values()) {
    const auto* size = std::get_if<Index>(&value);
    if (size != nullptr && *size >= 2000) sizes.set(name, *size / 20);
  }
  return sizes;
}

Arguments follow_up(const JobSpec& generator, const Outputs& inputs) {
  Arguments arguments;
  NamedArrays named;
  for (std::size_t i = 0; i < generator.follow_up.size(); ++i) {
    const std::string option = generator.follow_up[i].substr(2);
    if (i + 1 == generator.follow_up.size() || generator.follow_up[i + 1].starts_with("--")) {
      arguments.set(option, true);
      continue;
    }
    const std::string& word = generator.follow_up[++i];
    const std::size_t mark = word.find('@');
    if (mark == std::string::npos) {
      arguments.set(option, word);
    } else if (mark == 0) {
      arguments.set(option, inputs.read(word.substr(1)));
    } else {
      named.emplace_back(word.substr(0, mark - 1), inputs.read(word.substr(mark + 1)));
      arguments.set(option, named);
    }
  }
  return arguments;
}

std::optional<std::string> first_difference(const Array& one, const Array& other,
                                            double tolerance) {
  if (one.shape() != other.shape() || one.dtype() != other.dtype()) {
    return fmt::format("{} {} against {} {}", one.dtype().name(), format_shape(one.shape()),
                       other.dtype().name(), format_shape(other.shape()));
  }
  if (is_complex(one.dtype())) return first_difference(as_pairs(one), as_pairs(other), tolerance);
  std::vector<std::byte> left_scratch;
  std::vector<std::byte> right_scratch;
  const Index width = one.dtype().bytes;
  for (Index first = 0; first < one.size(); first += 64 * kKiB) {
    const Range some{first, std::min(first + 64 * kKiB, one.size())};
    const auto left = one.elements(some, left_scratch);
    const auto right = other.elements(some, right_scratch);
    if (std::ranges::equal(left, right)) continue;
    const auto a = one.values(some);
    const auto b = other.values(some);
    for (Index i = 0; i < some.size(); ++i) {
      if (std::abs(a[i] - b[i]) < tolerance ||
          std::ranges::equal(left.subspan(i * width, width), right.subspan(i * width, width)))
        continue;
      return fmt::format("{} against {} at element {}", a[i], b[i], first + i);
    }
  }
  return std::nullopt;
}

}  // namespace shardrun
