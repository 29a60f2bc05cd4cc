// The method and the tiles. They depend on the input alone, and so do the results' bits.
#pragma once

#include <array>

#include "beat/math.hpp"
#include "beat/survey.hpp"
#include "tones/window.hpp"

namespace shardrun::beat {

enum class Method : std::uint8_t {
  /// There are no tones.
  Ideal,
  /// Evenly sampled chirps: φ is summed once on a fine grid, and each echo is filtered from that.
  Filter,
  /// Any times: φ is summed at each target's delayed times.
  Echoes
};
inline constexpr std::array<const char*, 3> kMethodNames{"ideal", "filter", "echoes"};

/// Whole rows, or a part of one row, in one realisation.
struct Tile {
  Index realisation;
  Range rows;
  Range columns;

  [[nodiscard]] Index size() const { return rows.size() * columns.size(); }
};

class Plan {
 public:
  Plan(const Inputs& inputs, const Survey& survey, bool on_gpu);

  [[nodiscard]] Index tiles() const { return realisations_ * rows_.count() * columns_.count(); }
  [[nodiscard]] Tile tile(Index number) const;
  /// The times in the largest tile.
  [[nodiscard]] Index tile_size() const { return rows_.block_length * columns_.block_length; }
  [[nodiscard]] Index working_bytes() const;

  Method method = Method::Ideal;
  FineGrid grid;
  tones::WindowShape window;
  /// The targets that are read at once, and those whose echoes are one sum of tones.
  Index batch = kTargetsPerBlock;
  Index together = 1;

  /// For each sum of tones: its tolerance, its most times and tones, and its grids' bytes.
  double tolerance;
  Index samples = 0;
  Index tones = 0;
  Index grid_bytes = 0;

 private:
  void try_filter(const Inputs& inputs, const Survey& survey, Index most_samples);
  void cut_tiles(const Inputs& inputs, Index most_columns);

  Index realisations_;
  Blocks rows_;
  Blocks columns_;
};

}  // namespace shardrun::beat
