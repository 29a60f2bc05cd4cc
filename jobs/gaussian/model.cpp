#include "gaussian/model.hpp"

#include <numbers>
#include <numeric>

#include "cholesky/factoriser.hpp"
#include "cholesky/matrices.hpp"
#include "gaussian/spectrum.hpp"
#include "shardrun/check.hpp"

namespace shardrun::gaussian {
namespace {

/// No point of a Gaussian lies further from its mean than this many standard deviations.
constexpr double kDeviations = 8;

/// As in SciPy: with --allow-singular, eigenvalues up to this share of the largest count as zero.
double pseudo_inverse_cut(DType dtype) {
  const double precision = cholesky::precision_of(dtype);
  return precision * (precision < 1e-10 ? 1e6 : (precision < 1e-5 ? 1e3 : 4));
}

[[noreturn]] void refuse_collapsed(const Problem& problem, Index index) {
  refuse(
      "{} is singular, as its rows span too few dimensions; raise --regularize, or fit fewer "
      "components",
      cholesky::name_of_matrix(problem.spreads, index, problem.is_diagonal ? 1 : 2));
}

[[noreturn]] void refuse_indefinite(const Problem& problem, Index index) {
  if (problem.is_fitted) refuse_collapsed(problem, index);
  refuse("{} {}, so it is no covariance; estimate it again",
         cholesky::name_of_matrix(problem.spreads, index, problem.is_diagonal ? 1 : 2),
         problem.is_diagonal ? "has a negative variance" : "is indefinite");
}

void require_allowed(const Problem& problem, Index index) {
  if (problem.allows_singular) return;
  if (problem.is_fitted) refuse_collapsed(problem, index);
  refuse("{} is singular at the precision of {}; add to its diagonal{}",
         cholesky::name_of_matrix(problem.spreads, index, problem.is_diagonal ? 1 : 2),
         problem.spreads.dtype().name(), problem.starts_fit ? "" : ", or use --allow-singular");
}

void set_peak(Component& component, Index rank, double log_determinant) {
  component.rank = rank;
  component.peak =
      -(static_cast<double>(rank) * std::log(2 * std::numbers::pi) + log_determinant) / 2;
}

void take_variances(const Problem& problem, Index index, Component& component) {
  const Index dims = problem.dims;
  const auto variances = problem.spreads.finite_values({index * dims, (index + 1) * dims});
  const auto [least, most] = std::minmax_element(variances.begin(), variances.end());
  if (*least < 0) refuse_indefinite(problem, index);
  if (*least == 0) require_allowed(problem, index);
  const double cut = *least == 0 ? pseudo_inverse_cut(problem.spreads.dtype()) * *most : 0;
  Index rank = 0;
  double log_determinant = 0;
  for (Index j = 0; j < dims; ++j) {
    component.scale[j] *= variances[j] > cut ? 1 / std::sqrt(variances[j]) : 0;
    if (variances[j] <= cut) {
      component.null_space.axes.push_back(j);
      component.null_space.thickness =
          std::hypot(component.null_space.thickness, kDeviations * std::sqrt(variances[j]));
      continue;
    }
    ++rank;
    log_determinant += std::log(variances[j]);
  }
  set_peak(component, rank, log_determinant);
}

/// One thread's work on one covariance after another.
class Whitener {
 public:
  explicit Whitener(const Problem& problem) : problem_(&problem), dims_(problem.dims) {}

  /// The covariance, scaled to a unit diagonal. An axis without variance gets a zero row.
  const double* correlation(Index index) {
    if (index == loaded_) return correlation_.data();
    covariance_ = cholesky::read_symmetric(problem_->spreads, dims_, {index, index + 1}, scratch_);
    deviations_.resize(dims_);
    correlation_.resize(dims_ * dims_);
    for (Index i = 0; i < dims_; ++i) deviations_[i] = std::sqrt(covariance_[i * dims_ + i]);
    for (Index i = 0; i < dims_; ++i) {
      for (Index j = 0; j < dims_; ++j) {
        const double entry = covariance_[i * dims_ + j];
        correlation_[i * dims_ + j] = entry == 0 ? 0 : entry / (deviations_[i] * deviations_[j]);
      }
    }
    if (!std::ranges::all_of(correlation_, [](double entry) { return std::abs(entry) < 2; }))
      refuse_indefinite(*problem_, index);
    loaded_ = index;
    return correlation_.data();
  }

  cholesky::Solved place() {
    solved_.resize(2 * dims_ * dims_);
    return {solved_.data(), solved_.data() + dims_ * dims_};
  }

  /// `solved` has the correlation's factor and that factor's inverse.
  void finish(Index index, cholesky::Solved solved, Component& component) {
    correlation(index);
    double log_determinant = 0;
    for (Index i = 0; i < dims_; ++i)
      log_determinant += 2 * (std::log(solved.factor[i * dims_ + i]) + std::log(deviations_[i]));
    if (!is_regular(index, std::isfinite(log_determinant) ? solved.solution : nullptr)) {
      require_allowed(*problem_, index);
      const Support support =
          support_of(covariance_, dims_, pseudo_inverse_cut(problem_->spreads.dtype()));
      set_peak(component, support.rank, support.log_determinant);
      component.null_space = {support.null_space,
                              {},
                              kDeviations * std::sqrt(support.null_variance),
                              noise() * support.condition};
      return keep(support.whitening.data(), false, component);
    }
    const auto row = [&](Index i) {
      return std::span<const double>(solved.factor + i * dims_, dims_);
    };
    const Index other = Sample(index).pick(dims_);
    cholesky::expect_product(row(dims_ - 1), row(other), correlation_[(dims_ - 1) * dims_ + other],
                             0x1p-52, index);
    set_peak(component, dims_, log_determinant);
    keep(solved.solution, true, component);
  }

 private:
  /// The rounding of an eigenvalue, over the largest.
  [[nodiscard]] double noise() const {
    return 4 * (cholesky::precision_of(problem_->spreads.dtype()) +
                static_cast<double>(dims_) * 0x1p-52);
  }

  /// Whether the least eigenvalue stands clear of the rounding. It refuses one that is clearly
  /// negative.
  [[nodiscard]] bool is_regular(Index index, const double* inverse) const {
    const auto squares = [&](const double* matrix) {
      return std::inner_product(matrix, matrix + dims_ * dims_, matrix, 0.0);
    };
    // These norms bound the extreme eigenvalues, and nearly always settle it.
    if (inverse != nullptr &&
        noise() * std::sqrt(squares(correlation_.data())) * squares(inverse) < 1)
      return true;
    const auto values = eigenvalues(correlation_.data(), dims_);
    if (values.front() < -std::max(8 * noise(), 1e-10) * values.back())
      refuse_indefinite(*problem_, index);
    return inverse != nullptr && values.front() > noise() * values.back();
  }

  /// Moves the lengths of the columns into the scale.
  void keep(const double* whitening, bool of_correlation, Component& component) const {
    std::vector<double> lengths(dims_);
    std::vector<double> units(dims_, 1);
    if (!of_correlation) {
      // So that the squares cannot overflow.
      units.assign(dims_,
                   std::max(*std::max_element(deviations_.begin(), deviations_.end()), 1e-300));
    }
    for (Index i = 0; i < dims_; ++i) {
      for (Index j = 0; j <= i; ++j) lengths[j] += std::pow(whitening[i * dims_ + j] * units[j], 2);
    }
    for (Index j = 0; j < dims_; ++j) {
      lengths[j] = std::sqrt(lengths[j]) / units[j];
      const double scale = of_correlation ? lengths[j] / deviations_[j] : lengths[j];
      component.scale[j] *= scale;
      component.typical_size += std::pow(scale * deviations_[j], 2);
    }
    const Bands bands{dims_};

    for (Index i = 0; i < dims_; ++i) {
      double* row = &component.whitening[bands.at(i, 0)];
      double square = 0;
      for (Index j = 0; j <= i; ++j) {
        const double entry = lengths[j] > 0 ? whitening[i * dims_ + j] / lengths[j] : 0;
        row[j * Bands::kHeight] = entry;
        square += entry * entry;
      }
      component.longest_row = std::max(component.longest_row, std::sqrt(square));
    }
  }

  const Problem* problem_;
  Index dims_;
  Index loaded_ = -1;
  const double* covariance_ = nullptr;
  std::vector<double> scratch_;
  std::vector<double> deviations_;
  std::vector<double> correlation_;
  std::vector<double> solved_;
};

void take_covariances(Context& context, const Problem& problem,
                      std::vector<Component>& components) {
  const Index dims = problem.dims;
  const auto factoriser = cholesky::make_factoriser(context, {problem.count(), dims, dims, true});
  const Index size = Bands{dims}.size();
  const Buffer<double> storage(problem.count() * size);
  for (Index i = 0; i < problem.count(); ++i) {
    components[i].storage = storage;
    components[i].whitening = {storage.data() + i * size, static_cast<std::size_t>(size)};
  }
  std::vector<double> unit(dims * dims);
  for (Index i = 0; i < dims; ++i) unit[i * dims + i] = 1;
  std::vector<Whitener> whiteners(context.resources().threads, Whitener(problem));
  context.begin_stage("factorise", static_cast<double>(problem.count()));
  factoriser->solve({0, problem.count()},
                    {[&](Range one, int worker) {
                       return cholesky::System{whiteners[worker].correlation(one.begin),
                                               unit.data()};
                     },
                     [&](Range /*one*/, int worker) { return whiteners[worker].place(); },
                     [&](Range one, int worker, cholesky::Solved solved) {
                       whiteners[worker].finish(one.begin, solved, components[one.begin]);
                       context.advance(1);
                     }});
}

void take_weights(Context& context, const Problem& problem, std::vector<Component>& components) {
  const Index count = problem.components;
  const auto weights = problem.weights
                           ? problem.weights->finite_values()
                           : std::vector<double>(count, 1.0 / static_cast<double>(count));
  bool rescales = false;
  for (Index first = 0; first < problem.count(); first += count) {
    const Index at = first % std::ssize(weights);
    const long double total = std::accumulate(&weights[at], &weights[at] + count, 0.0L);
    for (Index k = 0; k < count; ++k) {
      if (weights[at + k] < 0 || total == 0) {
        problem.weights->refuse_value(at + k, fmt::format("{}", weights[at + k]),
                                      "weights must be 0 or more, and not all 0");
      }
      components[first + k].log_weight = static_cast<double>(std::log(weights[at + k] / total));
    }
    rescales = rescales || std::abs(total - 1) > 1e-3;
  }
  if (rescales) context.report().notes.emplace_back("the weights were scaled to a sum of 1");
}

}  // namespace

std::vector<Component> make_components(Context& context, const Problem& problem) {
  std::vector<Component> components(problem.count());
  for (Index i = 0; i < problem.count(); ++i) {
    const Index first = i * problem.dims % problem.means.size();
    components[i].mean = problem.means.finite_values({first, first + problem.dims});
    components[i].scale = problem.scale;
    if (problem.is_diagonal) take_variances(problem, i, components[i]);
  }
  take_weights(context, problem, components);
  if (!problem.is_diagonal) take_covariances(context, problem, components);
  return components;
}

bool is_off_support(const Problem& problem, const Component& component,
                    std::span<const double> point) {
  const Index dims = problem.dims;
  if (component.rank == dims) return false;
  const NullSpace& null = component.null_space;
  const double data_precision = cholesky::precision_of(problem.data.dtype());
  const double mean_precision = cholesky::precision_of(problem.means.dtype());
  const auto centred = [&](Index j) { return (point[j] - component.mean[j]) * problem.scale[j]; };
  const auto rounding = [&](Index j) {
    return 8 * std::abs(problem.scale[j]) *
           (data_precision * std::abs(point[j]) + mean_precision * std::abs(component.mean[j]));
  };
  if (problem.is_diagonal)
    return std::ranges::any_of(
        null.axes, [&](Index j) { return std::abs(centred(j)) > rounding(j) + null.thickness; });

  std::vector<double> offset(dims);
  long double length = 0;
  for (Index j = 0; j < dims; ++j) {
    offset[j] = centred(j);
    length += static_cast<long double>(offset[j]) * offset[j];
  }
  for (std::size_t first = 0; first < null.vectors.size(); first += dims) {
    const double* vector = &null.vectors[first];
    double along = 0;
    double slack = null.thickness + null.tilt * static_cast<double>(std::sqrt(length));
#pragma omp simd reduction(+ : along)
    for (Index j = 0; j < dims; ++j) along += vector[j] * offset[j];
    for (Index j = 0; j < dims && std::abs(along) > slack; ++j)
      slack += std::abs(vector[j]) * rounding(j);
    if (std::abs(along) > slack) return true;
  }
  return false;
}

double loglik_slack(const Problem& problem, const Component& component, double loglik) {
  const auto dims = static_cast<double>(problem.dims);
  const double size = dims + 2 * (component.peak - loglik);
  const double conditioning = 1e-14 * std::sqrt(component.typical_size * dims);
  return ((problem.is_single ? 2e-5 : 1e-10) + conditioning) * (size + std::abs(component.peak));
}

long double plain_distance(const Component& component, std::span<const double> point) {
  const Bands bands{std::ssize(point)};
  std::vector<long double> centred(point.size());
  long double distance = 0;
  for (Index i = 0; i < bands.dims; ++i) {
    centred[i] = (static_cast<long double>(point[i]) - component.mean[i]) * component.scale[i];
    long double whitened = centred[i];
    if (!component.whitening.empty()) {
      const double* row = &component.whitening[bands.at(i, 0)];
      whitened = 0;
      for (Index j = 0; j <= i; ++j) whitened += row[j * Bands::kHeight] * centred[j];
    }
    distance += whitened * whitened;
  }
  return distance;
}

}  // namespace shardrun::gaussian
