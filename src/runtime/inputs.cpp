#include "runtime/inputs.hpp"

#include "io/records.hpp"
#include "io/text.hpp"

namespace shardrun {
namespace {

/// Of pieces spread over the array's files, so that nothing need be decoded. An array from
/// elsewhere is left alone, since each rank may hold only its own part.
std::uint64_t sample_checksum(const Array& array) {
  constexpr Index kPieces = 64;
  constexpr Index kPiece = 4 * kKiB;
  const auto& files = array.provenance().files;
  std::uint64_t sum = 0;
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
