#include "runtime/inputs.hpp"

#include "io/records.hpp"
#include "io/text.hpp"

namespace shardrun {
namespace {

/// About `count` pieces spread over `length`; all of it if it is short.
template <class Visit>
void for_samples(Index length, Index count, Index piece, const Visit& visit) {
  const Index step = std::max(length / count, piece);
  for (Index at = 0; at < length; at += step) visit(Range{at, std::min(at + piece, length)});
  visit(Range{std::max<Index>(length - piece, 0), length});
}

/// Of the files' own bytes where there are files, so that nothing need be decoded.
std::uint64_t sample_checksum(const Array& array) {
  constexpr Index kPieces = 64;
  const auto& files = array.provenance().files;
  std::uint64_t sum = 0;
  // As values, because a long double's bytes include padding.
  std::vector<double> scratch;
  if (files.empty())
    for_samples(array.size(), kPieces, 64, [&](Range some) {
      sum = checksum(std::as_bytes(array.elements(some, scratch)), sum);
    });
  const Index step = ceil_div(std::ssize(files), kPieces);
  for (Index i = 0; i < std::ssize(files); i += step) {
    const Mapping file(File::for_reading(files[i].first));
    for_samples(
        std::ssize(file.bytes()), ceil_div(kPieces, std::ssize(files)), 4 * kKiB,
        [&](Range some) { sum = checksum(file.bytes().subspan(some.begin, some.size()), sum); });
  }
  return sum;
}

}  // namespace

std::vector<Array> arrays_in(const Arguments& arguments) {
  std::vector<Array> arrays;
  for (const auto& [option, value] : arguments.values()) {
    if (const auto* array = std::get_if<Array>(&value)) arrays.push_back(*array);
    if (const auto* named = std::get_if<NamedArrays>(&value)) {
      for (const auto& [name, array] : *named) arrays.push_back(array);
    }
  }
  return arrays;
}

void require_same_on_all_ranks(Team& team, const Arguments& arguments) {
  if (team.size() == 1) return;
  const auto arrays = arrays_in(arguments);
  const auto form = [](const Array& array) {
    return fmt::format("{} {} with checksum {:016x}", array.dtype().name(),
                       format_shape(array.shape()), sample_checksum(array));
  };
  std::string lines;
  for (const Array& array : arrays) lines += form(array) + '\n';
  team.broadcast(lines);
  std::string_view on_root = lines;
  for (const Array& array : arrays) {
    if (const std::string_view wanted = take_line(on_root); wanted != form(array)) {
      refuse("{} is {} for rank {} and {} for rank 0; give every rank the same file", array.name(),
             form(array), team.rank(), wanted);
    }
  }
}

void require_unchanged(const Arguments& arguments) {
  for (const Array& array : arrays_in(arguments)) array.require_unchanged();
}

}  // namespace shardrun
