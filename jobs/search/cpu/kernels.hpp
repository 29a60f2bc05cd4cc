// The SIMD loops of search, chosen for the processor at run time.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "search/planes.hpp"
#include "shardrun/blocks.hpp"

namespace shardrun::search {

/// Rows are coded in multiples of this many, which is a whole number of tiles on every target.
inline constexpr Index kRowGrain = 64;
/// A tile is the rows that are held against a query at once: one strip from each quarter of the
/// coded rows. Four distant streams draw more from memory than one does.
inline constexpr int kTileStrips = 4;
/// The most rows that `Kernels::code` takes at once.
inline constexpr Index kRowsPerCoding = 8;

/// The most queries whose products with a tile are held at once.
inline constexpr Index kLongestRun = 32;

/// `Kernels::gemm` is quickest on multiples of so many rows, and needs multiples of so many
/// columns.
inline constexpr Index kGemmRows = 6;
inline constexpr Index kGemmColumns = 32;

inline Index coded_dims(Index dims) {
  return round_up(dims, 8);
}

/// Rows in strips, one row to each 32-bit SIMD lane.
struct CodedRows {
  /// [strip][dimension / 4][lane][dimension % 4], with the kernel's offsets added.
  std::uint8_t* codes;
  /// [strip][term][lane]
  float* terms;
  Index rows;
  Index dims;
  Index term_count;
  Index strip_rows;

  /// The row's first term. The others follow `strip_rows` apart.
  [[nodiscard]] float* terms_of(Index row) const {
    const Index lane = row & (strip_rows - 1);
    return terms + (row - lane) * term_count + lane;
  }

  [[nodiscard]] CodedRows slice(Range range) const {
    return {codes + range.begin * dims,
            terms + range.begin * term_count,
            round_up(range.size(), kRowGrain),
            dims,
            term_count,
            strip_rows};
  }
};

struct CodedQueries {
  /// [query][coded dimension]
  std::vector<std::int8_t> codes;
  /// [query][chunk]: what undoes the offsets in the rows' codes.
  std::vector<std::int32_t> corrections;
  std::vector<QueryBound> bounds;

  void resize(Index count, Index dims) {
    codes.resize(count * dims);
    corrections.resize(count * ceil_div(dims, kChunkDims));
    bounds.resize(count);
  }
};

/// A pair whose bound reached the query's bound threshold.
struct Hit {
  std::int32_t query;
  std::int32_t row;
  float bound;
};

struct Hits {
  static constexpr Index kEnough = 128;
  /// With room for one more query.
  std::array<Hit, kEnough + kRowGrain> items;
  Index count = 0;
};

/// For each column of a product: its two largest entries, and the row of the largest.
struct Leaders {
  std::array<float, kGemmColumns> best;
  std::array<float, kGemmColumns> second;
  std::array<std::int32_t, kGemmColumns> row;
};

template <class T>
class Kernels {
 public:
  virtual ~Kernels() = default;
  [[nodiscard]] virtual const char* name() const = 0;
  [[nodiscard]] virtual Grid grid() const = 0;
  [[nodiscard]] virtual int strip_rows() const = 0;

  /// For each row, the `sum` of `signed_score_from_sums` and, unless `squares` is null, its squared
  /// length. The query has zeros up to a multiple of 16.
  virtual void sums(Metric metric, const double* query, const T* rows, Index dims,
                    std::span<double> out, double* squares) const = 0;
  /// For each row, its `squared_length`.
  virtual void squares(const T* rows, Index dims, std::span<double> out) const = 0;

  /// Codes a row for each of `squares`, which only the cosine reads, from row `first` of `coded`.
  /// `scratch` takes `kRowsPerCoding` + 1 rows of the quantiser's padded length.
  virtual void code(const Quantiser<T>& quantiser, const T* rows, std::span<const double> squares,
                    const CodedRows& coded, Index first, T* scratch) const = 0;
  /// Turns plain codes into what the products take. Queries go in pairs, so `which` starts even.
  virtual void adapt(CodedQueries& queries, Range which, Index dims) const = 0;

  /// Lists the hits of one tile. It stops early once there are enough, and returns the
  /// first query that it has not dealt with.
  virtual Index screen(const CodedRows& coded, Index tile, const CodedQueries& queries, Range which,
                       const float* bound_thresholds, Hits& hits) const = 0;

  /// For each query, and each place in a tile, writes the row with the highest bound among the
  /// tiles. It takes at most `kLongestRun` queries, from an even one, and 256 tiles.
  virtual void nominate(const CodedRows& coded, const CodedQueries& queries, Range which,
                        std::span<Hit> nominees) const = 0;

  /// Codes a row into a slot of each level's tile. With no `row`, the slot matches nothing. The
  /// last two arguments each hold a row of the quantiser's padded length.
  virtual void code_planes(const Quantiser<T>& quantiser, const T* row, const PlaneTiles& tiles,
                           Index slot, T* coordinates, float* narrowed) const = 0;
  /// Lists and counts the hits of `count` tiles. It gives up once `hits` has no room for another
  /// tile's.
  virtual Index screen_planes(const PlaneLayout& layout, const std::byte* tiles, Index count,
                              const PlaneQueries& queries, const float* bound_thresholds,
                              std::span<Hit> hits) const = 0;

  /// [rows][depth] times [depth][columns].
  virtual void gemm(const float* left, Index rows, Index depth, const float* right, Index columns,
                    float* out) const = 0;
  /// Finds the `Leaders` of a `gemm` with a multiple of `kGemmRows` rows, and `kGemmColumns`
  /// columns.
  virtual void lead(const float* left, Index rows, Index depth, const float* right,
                    Leaders& leaders) const = 0;
  /// Lists and counts all `keys` within `margin` of the best `keep` of them, and perhaps a few
  /// others. `keep` is at most `kGemmColumns`.
  virtual Index near_best(std::span<const float> keys, Index keep, float margin,
                          std::int32_t* places) const = 0;
};

template <class T>
const Kernels<T>& best_kernels();

}  // namespace shardrun::search
