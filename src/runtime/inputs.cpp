#include "runtime/inputs.hpp"

#include <fmt/ranges.h>

#include "io/records.hpp"
#include "io/text.hpp"

namespace shardrun {
namespace {

/// A checksum of pieces spread over the array's files, so that nothing need be decoded; or of about
/// `count` elements of an array from elsewhere.
std::uint64_t sample_checksum(const Array& array, Index count) {
  constexpr Index kPieces = 64;
  constexpr Index kPiece = 4 * kKiB;
  const auto& files = array.provenance().files;
  std::uint64_t sum = 0;
  std::vector<std::byte> scratch;
  if (files.empty() && count > 0 && array.size() > 0 && array.source().own_rows() == nullptr) {
    const Index length = std::min(ceil_div(count, kPieces), kPiece);
    for_pieces({0, array.size()}, std::max(array.size() / ceil_div(count, length), length),
               [&](Range some) {
                 sum = checksum(
                     array.elements({some.begin, std::min(some.begin + length, some.end)}, scratch),
                     sum);
               });
  }
  for (Index i = 0; i < std::ssize(files); i += ceil_div(std::ssize(files), kPieces)) {
    const Mapping file(File::for_reading(files[i].first));
    const Index size = std::ssize(file.bytes());
    const Index step = std::max(size / ceil_div(kPieces, std::ssize(files)), kPiece);
    for (Index at = 0; at < size; at += step)
      sum = checksum(file.bytes().subspan(at, std::min(kPiece, size - at)), sum);
    sum = checksum(file.bytes().last(std::min(kPiece, size)), sum);
  }
  return sum;
}

}  // namespace

std::vector<Array> arrays_in(const Arguments& arguments) {
  std::vector<Array> arrays;
  Arguments::for_each_array(arguments, [&](const std::string& /*option*/, const Array& array) {
    arrays.push_back(array);
  });
  return arrays;
}

void require_same_on_all_ranks(Team& team, const std::vector<Option>& options,
                               const Arguments& arguments, const std::string& job, bool are_whole) {
  if (team.size() == 1) return;
  std::vector<std::pair<std::string, std::string>> forms{{"the job", job}};
  for (const Option& option : options) {
    const auto add = [&](const Array& array) {
      const Index count = option.is_replicated ? array.size() : (are_whole ? 16 * kKiB : 0);
      forms.emplace_back(array.name(),
                         fmt::format("{} {} with checksum {:016x}", array.dtype().name(),
                                     format_shape(array.shape()), sample_checksum(array, count)));
    };
    const auto add_value = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Array>) {
        add(value);
      } else if constexpr (std::is_same_v<T, NamedArrays>) {
        for (const auto& named : value) add(named.second);
      } else if constexpr (std::is_arithmetic_v<T>) {
        forms.emplace_back("--" + option.name, fmt::format("{}", value));
      } else if constexpr (std::is_same_v<T, Texts>) {
        forms.emplace_back("--" + option.name,
                           printable(fmt::format("{}", fmt::join(value, "; "))));
      } else if (option.kind != Kind::Path) {  // A host may have its own copy of a file.
        forms.emplace_back("--" + option.name, printable(value));
      }
    };
    if (!arguments.has(option.name)) forms.emplace_back("--" + option.name, "absent");
    if (arguments.has(option.name)) std::visit(add_value, arguments.values().at(option.name));
  }
  std::string lines;
  for (const auto& [name, form] : forms) lines += form + '\n';
  team.broadcast(lines);
  std::string_view on_root = lines;
  for (const auto& [name, form] : forms) {
    if (const std::string_view wanted = take_line(on_root); wanted != form) {
      refuse("{} is {} for rank {} and {} for rank 0; give every rank the same {}", name, form,
             team.rank(), wanted,
             name == "the job"
                 ? "calls, in the same order"
                 : (name.starts_with("--")
                        ? "options"
                        : "file or array, or shard an array of which each has a part"));
    }
  }
}

void require_unchanged(const Arguments& arguments) {
  for (const Array& array : arrays_in(arguments)) array.require_unchanged();
}

}  // namespace shardrun
