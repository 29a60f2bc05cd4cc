#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "limber/spline.hpp"
#include "shardrun/context.hpp"
#include "shardrun/options.hpp"

namespace shardrun::limber {

/// An input that all cosmologies share, or that has a part for each.
struct Input {
  Array array;
  Index length = 0;

  [[nodiscard]] Index start(Index cosmology) const {
    return array.size() > length ? cosmology * length : 0;
  }
  [[nodiscard]] std::vector<double> values(Index cosmology) const {
    return array.finite_values({start(cosmology), start(cosmology) + length});
  }
};

/// The wavenumbers that the table covers. Beyond them the engines take P as 0.
struct TableSpan {
  double least;
  double most;

  /// Non-zero if the table covers `k`, which is a number or a SIMD vector of them.
  template <class K>
  [[nodiscard]] SHARDRUN_INLINE auto holds(const K& k) const {
    return (k >= least) & (k <= most);
  }
};

/// What becomes of the terms whose wavenumber lies outside the table.
enum class Outside : std::uint8_t { Refuse, Zero, Extrapolate };

/// The inputs, with their shapes checked.
struct Problem {
  Input chi;
  Input transverse;
  Input windows;
  Input power;
  std::optional<Input> power_chi;
  std::optional<Input> noise;
  /// ℓ + ½, and its logarithm.
  std::vector<double> orders;
  std::vector<double> log_orders;
  /// In log k.
  std::vector<Knot> knots;
  TableSpan table_span{};
  Outside outside = Outside::Refuse;

  Index nodes = 0;
  Index bins = 0;
  /// Set if any input has a leading axis of cosmologies.
  std::optional<Index> batch;

  /// Makes the tables of the wavenumbers and the multipoles.
  explicit Problem(const Arguments& arguments);
  void take_cosmologies(const Arguments& arguments);

  [[nodiscard]] Index ells() const { return std::ssize(orders); }
  [[nodiscard]] Index wavenumbers() const { return std::ssize(knots); }
  [[nodiscard]] Index pairs() const { return bins * (bins + 1) / 2; }
  /// The memory of a Cosmology.
  [[nodiscard]] Index cosmology_bytes() const {
    return 8 * (nodes * (bins + 6) + (power_chi ? 2 * power.length : 0));
  }
};

struct Node {
  /// Simpson's weight, over r².
  double weight;
  double r;
  double log_r;
};

/// One cosmology's inputs, checked and ready to integrate.
class Cosmology {
 public:
  Cosmology(const Problem& problem, Index index);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  /// [bin][node].
  [[nodiscard]] const std::vector<double>& windows() const { return windows_; }
  /// Fills [node][wavenumber] with log P.
  void log_power(Range nodes, double* out) const;
  /// Fills [bin][bin] from the integral of each pair i ≥ j, found at i·(i + 1)/2 + j.
  void spread(const double* pairs, double* cl) const;

 private:
  void read_logs(Range rows, double* out) const;

  const Problem& problem_;
  Index index_;
  std::vector<double> chi_;
  std::vector<Node> nodes_;
  std::vector<double> windows_;
  std::vector<double> noise_;
  /// With --power-chi: the spline of log P in χ.
  std::vector<Knot> table_knots_;
  std::vector<double> table_;
  std::vector<double> table_bends_;
};

/// Some multipoles of one cosmology.
struct Task {
  Index cosmology;
  Range ells;
};

class Engine {
 public:
  /// Takes a task's integrals, as [ell][pair], on any thread.
  using Finish = std::function<void(const Task&, const Cosmology&, std::span<double>)>;

  virtual ~Engine() = default;
  /// Of its workspace.
  [[nodiscard]] virtual Index bytes() const = 0;
  /// How many tasks it takes to keep it busy.
  [[nodiscard]] virtual int workers() const = 0;
  /// The most multipoles in a task. Runs of them start at multiples of `grain`.
  [[nodiscard]] virtual Index most_ells() const = 0;
  [[nodiscard]] virtual Index grain() const = 0;
  virtual void integrate(std::span<const Task> tasks, const Finish& finish) = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem);
Engine* shardrun_limber_cuda_engine(Context& context, const Problem& problem);

}  // namespace shardrun::limber
