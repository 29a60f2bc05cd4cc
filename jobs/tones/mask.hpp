#pragma once

#include "shardrun/array.hpp"

namespace shardrun::tones {

/// They are worked out as they are read, so they take no memory.
struct MaskTones {
  Array freqs;
  Array amps;
  Array phases;
};

/// The samples that the noise must serve: how many, and how long from the first to the last.
struct Record {
  Index samples;
  double duration;
};

/// Rows of offset (Hz) and phase noise (dBc/Hz).
class Mask {
 public:
  explicit Mask(const Array& rows);

  /// One tone of fixed power in each of `count` log-spaced bands.
  [[nodiscard]] MaskTones log_spaced(Index count, Index seed) const;
  /// How many of those it takes before the record no longer shows them as lines.
  [[nodiscard]] double log_spaced_needed(const Record& record) const;
  /// Tones that such a record cannot tell from Gaussian noise.
  [[nodiscard]] MaskTones gaussian(const Record& record, Index seed) const;

  /// In natural logarithms, where the mask is piecewise linear: of the offset, and of L·f, which is
  /// the power in a unit of log offset.
  struct Corner {
    double offset;
    double power;
  };

 private:
  [[nodiscard]] double log_span() const { return corners_.back().offset - corners_.front().offset; }
  /// In tones a hertz.
  [[nodiscard]] double density(const Record& record, double offset) const;

  std::string name_;
  std::vector<Corner> corners_;
};

}  // namespace shardrun::tones
