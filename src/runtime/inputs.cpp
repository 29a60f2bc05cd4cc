#include "runtime/inputs.hpp"

#include "io/text.hpp"

namespace shardrun {
namespace {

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

}  // namespace

void require_same_on_all_ranks(Team& team, const Arguments& arguments) {
  const auto arrays = arrays_in(arguments);
  const auto form = [](const Array& array) {
    return array.dtype().name() + " " + format_shape(array.shape());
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
