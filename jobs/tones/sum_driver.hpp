#pragma once

#include <array>
#include <optional>

#include "tones/engine.hpp"
#include "tones/tone_set.hpp"

namespace shardrun::tones {

/// How much of each axis is held at once. The same on every rank.
struct Chunking {
  Chunking(const Context& context, const Inputs& inputs, Index run_length);
  /// One signal, in sizes that do not depend on the memory cap.
  Chunking(Index most_times, Index most_tones, Index most_grid_bytes)
      : times(most_times), tones(most_tones), signals(1), grid_bytes(most_grid_bytes) {}

  Index times;
  Index tones;
  Index signals;
  Index grid_bytes;
};

/// Pairs of a tone and a time, by method.
using Usage = std::array<double, kMethodNames.size()>;

/// Sums tones at a chunk of times: it reads the tones, plans, and drives the engine.
class SumDriver {
 public:
  SumDriver(Context& context, const Inputs& inputs, const Chunking& chunking, Engine& engine,
            double tolerance, std::optional<Method> method)
      : context_(context),
        inputs_(inputs),
        chunking_(chunking),
        engine_(engine),
        tolerance_(tolerance),
        method_(method) {}

  /// Estimated seconds to sum `tones` at times like these.
  double cost(const Timing& timing, Range tones);

  /// Adds `tones` to the engine's sums, and advances the progress by the pairs of a time and a
  /// signal.
  void add(Timing& timing, Range tones, Range signals);

  /// The methods that were used, the most used first, such as "scattered+direct".
  [[nodiscard]] std::string methods() const;

  Usage usage{};
  /// The threads to plan for, if not the context's.
  std::optional<int> planned_threads;

 private:
  ToneSet& load(Range tones, Range signals);
  [[nodiscard]] Demands demands(const ToneSet& set) const;
  std::vector<Band> plan(Timing& timing, ToneSet& set);

  Context& context_;
  const Inputs& inputs_;
  const Chunking& chunking_;
  Engine& engine_;
  double tolerance_;
  std::optional<Method> method_;
  std::optional<ToneSet> loaded_;
};

}  // namespace shardrun::tones
