// A Gaussian mixture whose covariances are factorised once. docs/gaussian.md describes the arrays.
//
//     gaussian::Model model(session, means, {.covariances = covariances});
//     auto scores = model.score(data);
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shardrun/session.hpp"

namespace shardrun::gaussian {

/// By default it is single if the means are float32 or narrower.
enum class Precision : std::uint8_t { Single, Double };

struct ModelOptions {
  /// One of these two is needed.
  std::optional<Array> covariances{};
  std::optional<Array> variances{};
  std::optional<Array> weights{};
  std::optional<Array> scale{};
  std::optional<Precision> precision{};
  bool allow_singular = false;
  /// Whether to project onto a singular covariance's support, in place of giving −inf off it.
  bool ignore_off_support = false;
};

/// Those that were not asked for are empty.
struct Scores {
  Array loglik;
  Array posterior;
  Array logdensity;
  Array label;
};

class Model {
 public:
  Model(const Session& session, const Array& means, const ModelOptions& options);

  /// `data` is [N, D] or [D]. `outputs` lists those to make, such as "label,logdensity".
  [[nodiscard]] Scores score(const Array& data,
                             const std::optional<std::string>& outputs = {}) const;

 private:
  PreparedJob job_;
};

}  // namespace shardrun::gaussian
