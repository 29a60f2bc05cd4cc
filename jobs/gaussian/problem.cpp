#include "gaussian/problem.hpp"

namespace shardrun::gaussian {
namespace {

/// scikit-learn's tied covariance [D, D] and spherical variances [K], beside means [K, D].
Array for_each_component(const Array& given, const Array& means, bool is_diagonal) {
  const Shape& shape = means.shape();
  if (shape.size() != 2 || given.size() == 0) return given;
  if (is_diagonal && shape[1] > 1 && given.size() == shape[0] &&
      given.squeezed(1).shape().size() <= 1)
    return given.broadcast(shape, shape[1]);
  const bool is_tied = !is_diagonal && shape[0] > 1 && given.shape() == Shape{shape[1], shape[1]};
  return is_tied ? given.broadcast({shape[0], shape[1], shape[1]}) : given;
}

/// Reads K, D and T off the covariances or variances.
void take_spreads(const Arguments& arguments, Problem& problem) {
  problem.is_diagonal = arguments.has("variances");
  if (problem.is_diagonal == arguments.has("covariances"))
    refuse("give one of --covariances [K, D, D] and --variances [K, D]");
  const Index own = problem.is_diagonal ? 1 : 2;
  // Means [K, 1] with variances [K] are K components, unless the data is vectors of K values.
  const Index count = problem.means.rows();
  const auto has_vectors = [&](const Array& data) {
    return data.size() == count || (!data.shape().empty() && data.shape().back() == count);
  };
  Array given = arguments.get<Array>(problem.is_diagonal ? "variances" : "covariances");
  if (problem.is_diagonal && problem.means.shape() == Shape{count, 1} &&
      given.shape() == Shape{count} &&
      !(arguments.has("data") && has_vectors(arguments.get<Array>("data"))))
    given = given.reshaped({count, 1});
  problem.spreads = for_each_component(given, problem.means, problem.is_diagonal).squeezed(own + 2);
  const Shape& shape = problem.spreads.shape();
  const Index outer = std::ssize(shape) - own;
  if (outer < 0 || outer > 2 || problem.spreads.size() == 0 || shape[outer] != shape.back()) {
    refuse("{} is {}; {}", problem.spreads.name(), format_shape(shape),
           problem.is_diagonal
               ? "--variances needs [K, D] or [T, K, D]"
               : "--covariances needs [K, D, D] or [T, K, D, D], with the components first");
  }
  const bool repeats = problem.spreads.size() != given.size();
  problem.is_tied = repeats && !problem.is_diagonal;
  problem.is_spherical = repeats && problem.is_diagonal;
  problem.dims = shape.back();
  problem.components = outer > 0 ? shape[outer - 1] : 1;
  problem.has_model_axis = outer == 2;
  problem.models = outer == 2 ? shape.front() : 1;
}

/// Whether `array` is `shape`, or that for each model, but for unit axes.
bool fits(const Array& array, Shape shape, Index models) {
  Shape found = array.shape();
  std::erase(found, 1);
  std::erase(shape, 1);
  if (found == shape) return true;
  shape.insert(shape.begin(), models);
  return found == shape;
}

}  // namespace

void Problem::take_data(const Array& given) {
  Shape shape = given.shape();
  while (!shape.empty() && shape.back() == 1 && dims != 1) shape.pop_back();
  if (dims == 1 && (shape.empty() || (shape.size() == 1 && shape.back() != 1))) shape.push_back(1);
  if (given.shape() == Shape{0, 0}) shape = {0, dims};  // An empty file knows no width.
  if (shape.empty() || shape.back() != dims) {
    refuse("{} is {}, and the model has {} dimensions; {}", given.name(),
           format_shape(given.shape()), dims,
           shape.size() == 2 && shape.front() == dims ? "transpose it" : "--data needs [N, D]");
  }
  leading.assign(shape.begin(), shape.end() - 1);
  data = given.reshaped({element_count(leading), dims});
}

std::vector<std::string> Problem::describe() const {
  return {fmt::format("data: {} rows of {} {} from {}", data.rows(), dims, data.dtype().name(),
                      data.name()),
          fmt::format("models: {}, of {} components each, from {}", models, components,
                      spreads.name())};
}

Problem::Problem(const Arguments& arguments)
    : means(arguments.get<Array>("means")),
      starts_fit(arguments.has("fit")),
      allows_singular(arguments.flag("allow-singular")) {
  take_spreads(arguments, *this);
  if (arguments.has("off-support") && !allows_singular)
    refuse("--off-support goes with --allow-singular");
  ignores_off_support =
      arguments.has("off-support") && arguments.get<std::string>("off-support") == "ignore";
  if (!fits(means, {components, dims}, models)) {
    refuse("{} is {}, and --means needs [K, D] = {} to match {}{}", means.name(),
           format_shape(means.shape()), format_shape({components, dims}), spreads.name(),
           fits(means, {dims, components}, models) ? "; transpose it" : "");
  }
  if (arguments.has("weights")) {
    weights = arguments.get<Array>("weights");
    if (!fits(*weights, {components}, models)) {
      refuse("{} is {}; --weights needs one for each of the {} components", weights->name(),
             format_shape(weights->shape()), components);
    }
  }
  take_data(arguments.has("data") ? arguments.get<Array>("data")
                                  : Array::over("", means.dtype(), {0, dims}, nullptr));

  scale = {1};
  if (arguments.has("scale")) {
    const auto& given = arguments.get<Array>("scale");
    if (given.size() != 1 && !fits(given, {dims}, 1))
      refuse("{} is {}; --scale needs a number, or {} of them", given.name(),
             format_shape(given.shape()), dims);
    scale = given.finite_values();
  }
  scale.resize(dims, double{scale.front()});
  is_single = arguments.has("precision") ? arguments.get<std::string>("precision") == "single"
                                         : data.dtype().fits_float();
}

}  // namespace shardrun::gaussian
