// What the backends share.
#pragma once

#include <cmath>

#include "gaussian/model.hpp"

namespace shardrun::gaussian {

inline constexpr const char* kAllOutputs = "loglik,posterior,logdensity,label";

/// The label of a row with a distance that is not finite. The job works such a row out again.
inline constexpr Index kUnsettled = -1;

/// Where the outputs go, from some row on. All but `label` may be null.
template <class Out>
struct Results {
  Out* loglik;
  Out* posterior;
  Out* logdensity;
  Index* label;

  [[nodiscard]] SHARDRUN_PORTABLE Results from(Index row, Index components) const {
    return {loglik != nullptr ? loglik + row * components : nullptr,
            posterior != nullptr ? posterior + row * components : nullptr,
            logdensity != nullptr ? logdensity + row : nullptr, label + row};
  }
};

/// One row's outputs, from `loglik(k)` and `log_weight(k)`.
template <class Out, class Loglik, class LogWeight>
SHARDRUN_PORTABLE void mix(Index components, const Loglik& loglik, const LogWeight& log_weight,
                           const Results<Out>& out) {
  const auto score = [&](Index k) { return loglik(k) + log_weight(k); };
  Index best = 0;
  bool is_finite = true;
  for (Index k = 0; k < components; ++k) {
    if (score(k) > score(best)) best = k;
    is_finite = is_finite && std::isfinite(loglik(k));
    if (out.loglik != nullptr) out.loglik[k] = static_cast<Out>(loglik(k));
  }
  *out.label = is_finite ? best : kUnsettled;
  const auto top = score(best);
  decltype(score(0)) total = 0;
  for (Index k = 0; k < components; ++k) total += std::exp(score(k) - top);
  for (Index k = 0; k < components && out.posterior != nullptr; ++k)
    out.posterior[k] = static_cast<Out>(std::exp(score(k) - top) / total);
  if (out.logdensity != nullptr) *out.logdensity = static_cast<Out>(top + std::log(total));
}

/// The blocks of rows, which are longer for a GPU.
Blocks blocks_of(const Problem& problem, bool on_device);

class AnyEngine {
 public:
  virtual ~AnyEngine() = default;
  /// Takes in the components, which are filled only after the engine is made.
  virtual void prepare() = 0;
  /// Takes in the problem's rows, and lets go of them again.
  virtual void load_rows() {}
  virtual void release_rows() noexcept {}
};

template <class Out>
class Engine : public AnyEngine {
 public:
  /// Fills `out` for whole blocks, as [model][row].
  virtual void score(Range rows, const Results<Out>& out) = 0;
};

/// What each of the CPU engine's threads holds.
Index cpu_scorer_bytes(const Problem& problem);
std::unique_ptr<AnyEngine> make_cpu_engine(Context& context, const Problem& problem,
                                           const std::vector<Component>& components);
AnyEngine* shardrun_gaussian_cuda_engine(Context& context, const Problem& problem,
                                         const std::vector<Component>& components);

}  // namespace shardrun::gaussian
