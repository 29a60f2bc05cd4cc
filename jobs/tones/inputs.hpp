#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardrun/options.hpp"

namespace shardrun::tones {

/// The job's arrays, with their shapes checked.
struct Inputs {
  explicit Inputs(const Arguments& arguments);

  /// One signal for each realisation and, unless the targets move, each of them.
  [[nodiscard]] Index signals() const { return realisations * (moves ? 1 : targets); }
  [[nodiscard]] std::vector<std::string> describe() const;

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
  Index realisations = 1;
  Index targets = 1;
  Shape output_shape;

 private:
  void read_tones(const Arguments& arguments);
  Array per_tone(const Array& array, const char* option);
  void read_delays(const Array& given);
};

}  // namespace shardrun::tones
