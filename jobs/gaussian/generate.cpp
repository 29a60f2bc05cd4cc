// Sample inputs: overlapping clusters, each with a few common factors over independent noise.
#include <array>
#include <numeric>

#include "registry.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::gaussian {
namespace {

constexpr Index kFactors = 4;

struct Axis {
  float mean = 0;
  float noise = 0;
  std::array<float, kFactors> loadings{};
};

NamedArrays make_inputs(const Arguments& arguments) {
  const Index dims = arguments.get<Index>("dims");
  const Index count = arguments.get<Index>("components");
  const Index models = arguments.get<Index>("models");
  const Index seed = arguments.get<Index>("seed");
  const auto axes = std::make_shared<std::vector<Axis>>(count * dims);
  for (Index i = 0; i < count * dims; ++i) {
    Random random(seed, 0, i);
    Axis& axis = (*axes)[i];
    random.add_normal({&axis.mean, 1}, 2 / std::sqrt(static_cast<float>(dims)));
    axis.noise = static_cast<float>(0.9 + 0.2 * random.uniform());
    random.add_normal(axis.loadings, 0.5F);
  }
  const auto point = [=](Index row, std::span<float> values) {
    Random random(seed, 1, row);
    const Axis* own =
        &(*axes)[static_cast<Index>(random.uniform() * static_cast<double>(count)) * dims];
    std::array<float, kFactors> factors{};
    random.add_normal(factors, 1);
    random.add_normal(values, 1);
    for (Index j = 0; j < dims; ++j) {
      values[j] = std::inner_product(factors.begin(), factors.end(), own[j].loadings.begin(),
                                     own[j].mean + own[j].noise * values[j]);
    }
  };
  // Each later model is a little wider.
  const auto covariance_row = [=](Index row, std::span<double> values) {
    const Axis* own = &(*axes)[row / dims % count * dims];
    const Axis& axis = own[row % dims];
    const Index model = row / dims / count;
    for (Index j = 0; j < dims; ++j) {
      values[j] =
          j == row % dims ? double{axis.noise} * axis.noise + 0.05 * static_cast<double>(model) : 0;
      for (Index f = 0; f < kFactors; ++f)
        values[j] += double{axis.loadings[f]} * own[j].loadings[f];
    }
  };
  Shape shape{count, dims, dims};
  if (models > 1) shape.insert(shape.begin(), models);
  return {
      {"data", run_formula_array<float>("", {arguments.get<Index>("rows"), dims}, dims, point)},
      {"means", formula_array<double>("", {count, dims}, [=](Index i) { return (*axes)[i].mean; })},
      {"covariances", run_formula_array<double>("", shape, dims, covariance_row)}};
}

}  // namespace

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate gaussian",
       .summary = "Write float32 points from a mixture of Gaussians, and its model",
       .examples = {"shardrun generate gaussian --rows 2e5 --dims 300 --out mixture"},
       .options = {count_option("rows", "Points", "100000", 0, Index{1} << 40),
                   count_option("dims", "Values in a point", "20", 1, Index{1} << 14),
                   count_option("components", "Gaussians in a model", "10", 1, Index{1} << 12),
                   count_option("models", "Sets of covariances", "1", 1, Index{1} << 20)},
       .follow_up = {"--data", "@data", "--means", "@means", "--covariances", "@covariances"}},
      make_inputs);
}

}  // namespace shardrun::gaussian
