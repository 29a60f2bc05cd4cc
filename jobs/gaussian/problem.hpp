#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "shardrun/context.hpp"
#include "shardrun/options.hpp"

namespace shardrun::gaussian {

/// The inputs, with their shapes checked.
struct Problem {
  /// [rows, dims].
  Array data;
  /// The data's axes but the last, which the outputs keep.
  Shape leading;
  /// Covariances or variances, as given.
  Array spreads;
  Array means;
  std::optional<Array> weights;
  std::vector<double> scale;

  Index dims = 0;
  Index components = 0;
  Index models = 1;
  bool has_model_axis = false;
  bool is_diagonal = false;
  /// Whether `spreads` repeats one covariance, or one variance for each component.
  bool is_tied = false;
  bool is_spherical = false;
  /// Whether `--fit` starts from the model, and whether it has estimated it.
  bool starts_fit = false;
  bool is_fitted = false;
  bool allows_singular = false;
  bool ignores_off_support = false;
  bool is_single = false;
  /// For the model and the outputs. The engine asks for it with its own, so that a refusal names
  /// both.
  Index least_memory = 0;

  /// A prepared model has no data yet, and takes its default precision from the means.
  explicit Problem(const Arguments& arguments);
  void take_data(const Array& given);
  /// For the report.
  [[nodiscard]] std::vector<std::string> describe() const;

  [[nodiscard]] Index count() const { return models * components; }
  /// For one row, if each real number takes `bytes`.
  [[nodiscard]] Index output_bytes(Index bytes) const {
    return models * ((2 * components + 1) * bytes + kBytes<Index>);
  }
};

}  // namespace shardrun::gaussian
