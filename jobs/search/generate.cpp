// Sample inputs that behave like face descriptors: unit vectors, several for each person.
#include <algorithm>
#include <cmath>

#include "registry.hpp"
#include "search/score.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::search {
namespace {

constexpr Index kRowsPerPerson = 5;
/// Two pictures of one person then have a cosine of about 1 / (1 + 0.4²) = 0.86.
constexpr float kPictureSpread = 0.4F;

enum Stream : std::uint8_t { kPeople, kGallery, kQueries };

NamedArrays make_inputs(const Arguments& arguments) {
  const Index dims = arguments.get<Index>("dims");
  const Index seed = arguments.get<Index>("seed");
  const Index people = std::max<Index>(arguments.get<Index>("rows") / kRowsPerPerson, 1);
  const auto pictures = [&](Stream stream, const char* count) {
    const auto draw = [=](Index row, std::span<float> picture) {
      Random random(seed, stream, row);
      const auto person = static_cast<Index>(random.uniform() * static_cast<double>(people));
      Random(seed, kPeople, person).add_normal(picture, 1);
      random.add_normal(picture, kPictureSpread);
      const double length = std::sqrt(squared_length(picture.data(), dims));
      for (float& value : picture) value = length == 0 ? 1 : static_cast<float>(value / length);
    };
    return run_formula_array<float>("", {arguments.get<Index>(count), dims}, dims, draw);
  };
  return {{"gallery", pictures(kGallery, "rows")}, {"queries", pictures(kQueries, "queries")}};
}

}  // namespace

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate search",
       .summary = "Write a gallery of face-like descriptors, and queries that match some",
       .examples = {"mpirun -n 2 shardrun generate search --rows 5e6 --queries 16 --out faces"},
       .options = {count_option("rows", "Gallery rows", "100000", 0, Index{1} << 40),
                   count_option("dims", "Values in a row", "256", 1, Index{1} << 20),
                   count_option("queries", "Queries", "3", 0, Index{1} << 40)},
       .follow_up = {"--gallery", "@gallery", "--queries", "@queries", "--threshold", "0.8"}},
      make_inputs);
}

}  // namespace shardrun::search
