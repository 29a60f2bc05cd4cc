#include "limber/problem.hpp"

#include "math/elementary.hpp"
#include "math/simd.hpp"

namespace shardrun::limber {
namespace {

std::vector<double> increasing(const Input& input, Index cosmology, bool positive) {
  std::vector<double> values = input.values(cosmology);
  input.array.require_each(
      input.start(cosmology), values,
      positive ? "the values must be above 0, and increase" : "the values must increase",
      [&](Index i) { return i > 0 ? values[i] > values[i - 1] : !positive || values[i] > 0; });
  return values;
}

/// As scipy.integrate.simpson: with an even count, a parabola through the last three nodes covers
/// the last interval.
std::vector<double> simpson_weights(const std::vector<double>& x) {
  const std::size_t count = x.size();
  if (count == 2) return {(x[1] - x[0]) / 2, (x[1] - x[0]) / 2};
  std::vector<double> weights(count);
  for (std::size_t i = 1; i + 1 < count; i += 2) {
    const double a = x[i] - x[i - 1];
    const double b = x[i + 1] - x[i];
    weights[i - 1] += (a + b) / 6 * (2 - b / a);
    weights[i] += (a + b) / 6 * ((a + b) / a) * ((a + b) / b);
    weights[i + 1] += (a + b) / 6 * (2 - a / b);
  }
  if (count % 2 == 0) {
    const double a = x[count - 2] - x[count - 3];
    const double b = x[count - 1] - x[count - 2];
    weights[count - 3] -= b / 6 * (b / a) * (b / (a + b));
    weights[count - 2] += b / 6 * (3 + b / a);
    weights[count - 1] += b / 6 * (2 + a / (a + b));
  }
  return weights;
}

}  // namespace

Problem::Problem(const Arguments& arguments) {
  const Array k = arguments.get<Array>("wavenumbers").as_vector("--wavenumbers needs [K]");
  if (k.size() < 2) refuse("{} has fewer than two wavenumbers; give more", k.name());
  std::vector<double> logs = increasing({k, k.size()}, 0, true);
  table_span = {logs.front(), logs.back()};
  for (double& value : logs) value = std::log(value);
  k.require_each(0, k.finite_values(), "it is too close to the one before",
                 [&](Index i) { return i == 0 || logs[i] > logs[i - 1]; });
  knots = make_knots(logs);

  const Array multipoles = arguments.get<Array>("ells").as_vector("--ells needs [L]");
  orders = multipoles.finite_values();
  multipoles.require_each(0, orders, "multipoles must be 0 or more",
                          [&](Index i) { return orders[i] >= 0; });
  for (double& order : orders) log_orders.push_back(std::log(order += 0.5));

  if (arguments.has("outside"))
    outside =
        arguments.get<std::string>("outside") == "zero" ? Outside::Zero : Outside::Extrapolate;
}

void Problem::take_cosmologies(const Arguments& arguments) {
  batch.reset();
  // A length below 0 stands for any.
  const auto take = [&](const char* name, Shape own, const char* form) {
    const auto& stored = arguments.get<Array>(name);
    const Array given = own.size() == 1 && own[0] > 0 ? stored.spread_over(own) : stored;
    for (const std::size_t axes : {own.size() + 1, own.size()}) {
      Shape shape = given.squeezed(axes).shape();
      while (shape.size() < own.size()) shape.insert(shape.begin(), 1);
      const bool has_batch = shape.size() > own.size();
      const Shape tail(shape.end() - std::ssize(own), shape.end());
      const auto fits = [](Index found, Index wanted) {
        return wanted < 0 ? found >= -wanted : found == wanted;
      };
      if (shape.size() > axes || !std::ranges::equal(tail, own, fits)) continue;
      if (has_batch && batch && *batch != shape.front() && *batch != 1 && shape.front() != 1)
        refuse("{} has {} cosmologies, and another input has {}; make them equal", given.name(),
               shape.front(), *batch);
      if (has_batch && batch.value_or(1) == 1) batch = shape.front();
      return Input{given.reshaped(shape), element_count(tail)};
    }
    std::string wanted;
    for (const Index length : own)
      wanted += (wanted.empty() ? "" : " by ") +
                (length < 0 ? fmt::format("{} or more", -length) : std::to_string(length));
    refuse("{} is {}; --{} needs {}, here {}, with or without a leading axis of cosmologies",
           given.name(), format_shape(given.shape()), name, form, wanted);
  };

  chi = take("chi", {-2}, "[Z]");
  nodes = chi.length;
  transverse = arguments.has("transverse") ? take("transverse", {nodes}, "[Z]") : chi;
  windows = take("windows", {-1, nodes}, "[W, Z]");
  bins = windows.length / nodes;
  power_chi = noise = std::nullopt;
  if (arguments.has("power-chi")) power_chi = take("power-chi", {-2}, "[Y]");
  power = take("power", {power_chi ? power_chi->length : nodes, wavenumbers()},
               power_chi ? "[Y, K]" : "[Z, K]");
  if (arguments.has("noise")) noise = take("noise", {bins}, "[W]");
}

Cosmology::Cosmology(const Problem& problem, Index index)
    : problem_(problem),
      index_(index),
      chi_(increasing(problem.chi, index, false)),
      windows_(problem.windows.values(index)),
      noise_(problem.noise ? problem.noise->values(index) : std::vector<double>(problem.bins)) {
  const auto r = problem.transverse.values(index);
  problem.transverse.array.require_each(problem.transverse.start(index), r,
                                        "distances must be above 0, but for the first",
                                        [&](Index i) { return r[i] > 0 || (i == 0 && r[i] == 0); });
  problem.chi.array.require_each(problem.chi.start(index), std::span(chi_).first(1),
                                 "distances cannot be below 0",
                                 [&](Index i) { return chi_[i] >= 0; });
  const auto weights = simpson_weights(chi_);
  // At the observer k is infinite, and the term is 0.
  if (r[0] == 0) nodes_.push_back({0, r[1], std::log(r[1])});
  for (std::size_t i = nodes_.size(); i < r.size(); ++i)
    nodes_.push_back({weights[i] / r[i] / r[i], r[i], std::log(r[i])});
  if (!problem.power_chi) return;

  const auto rows = increasing(*problem.power_chi, index, false);
  if (rows.front() > chi_.front() || rows.back() < chi_.back()) {
    refuse("{} runs from {} to {}, and must span --chi, from {} to {}; extend the table",
           problem.power_chi->array.name(), rows.front(), rows.back(), chi_.front(), chi_.back());
  }
  table_knots_ = make_knots(rows);
  table_.resize(problem.power.length);
  table_bends_.resize(table_.size());
  read_logs({0, std::ssize(rows)}, table_.data());
  const Spline spline{table_knots_.data(), std::ssize(rows)};
  for (Index k = 0; k < problem.wavenumbers(); ++k)
    spline.bend(&table_[k], &table_bends_[k], problem.wavenumbers());
}

void Cosmology::read_logs(Range rows, double* out) const {
  const Index first = problem_.power.start(index_) + rows.begin * problem_.wavenumbers();
  const Index count = rows.size() * problem_.wavenumbers();
  std::vector<double> scratch;
  const auto values = problem_.power.array.elements({first, first + count}, scratch);
  log_each(values, out);
  const auto is_fit = [=](Index i) { return (values[i] > 0) & (values[i] < 1e300); };
  const Index fit = with_simd([=](auto /*width*/) {
    Index found = 0;
    for (Index i = 0; i < count; ++i) found += is_fit(i);
    return found;
  });
  if (fit < count)
    problem_.power.array.require_each(first, values, "the power must be above 0, and below 1e300",
                                      is_fit);
}

void Cosmology::log_power(Range nodes, double* out) const {
  if (!problem_.power_chi) return read_logs(nodes, out);
  const Index width = problem_.wavenumbers();
  const Spline spline{table_knots_.data(), std::ssize(table_knots_)};
  for (Index node = nodes.begin; node < nodes.end; ++node, out += width) {
    const Index piece = spline.piece_of(chi_[node]);
    with_simd([=, blend = spline.blend(piece, chi_[node]), values = &table_[piece * width],
               bends = &table_bends_[piece * width]](auto /*width*/) {
      for (Index k = 0; k < width; ++k) out[k] = blend.of(values + k, bends + k, width);
    });
  }
}

void Cosmology::spread(const double* pairs, double* cl) const {
  const Index bins = problem_.bins;
  for (Index i = 0; i < bins; ++i) {
    for (Index j = 0; j <= i; ++j) cl[i * bins + j] = cl[j * bins + i] = *pairs++;
    cl[i * bins + i] += noise_[i];
  }
}

}  // namespace shardrun::limber
