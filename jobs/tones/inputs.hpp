#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardrun/context.hpp"
#include "shardrun/options.hpp"
#include "tones/mask.hpp"

namespace shardrun::tones {

/// The job's arrays, with their shapes checked.
struct Inputs {
  explicit Inputs(const Arguments& arguments);

  /// One signal for each realisation and, unless the targets move, each of them.
  [[nodiscard]] Index signals() const { return realisations * (moves ? 1 : targets); }
  [[nodiscard]] std::vector<std::string> describe() const;
  /// Warnings for the summary.
  [[nodiscard]] std::vector<std::string> notes() const;
  void take_log_spaced(Index count) { take(mask_->log_spaced(count, seed_)); }

  /// [F]
  Array freqs;
  /// [1,F] or [B,F]
  Array amps;
  std::optional<Array> phases;
  Array times;
  /// [T], or [T,R] if the targets move.
  std::optional<Array> delays;
  bool moves = false;
  bool is_from_mask = false;
  /// Whether the mask's tones were chosen to suit the times.
  bool is_gaussian = false;
  /// For the summary.
  std::string advice;
  Index realisations = 1;
  Index targets = 1;
  Shape output_shape;

 private:
  void read_tones(const Arguments& arguments);
  Array per_tone(const Array& given, const char* option);
  void read_delays(const Array& given);
  void read_mask(const Arguments& arguments);
  void take(const MaskTones& made);
  [[nodiscard]] Record record() const;

  std::optional<Mask> mask_;
  Index seed_ = 0;
};

/// The same arguments, with an empty list of tones.
Arguments without_tones(Arguments arguments);
/// `--tol`. It refuses one that float64 cannot keep.
double tolerance_of(const Arguments& arguments);
/// Collective: writes the tones that were made from a mask.
void write_tones(Context& context, const Inputs& inputs);

}  // namespace shardrun::tones
