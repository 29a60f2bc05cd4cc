#include "search/planes.hpp"

#include "search/cpu/kernels.hpp"
#include "search/problem.hpp"

namespace shardrun::search {
namespace {

/// Has `code_query` limit each sum of four codes, where it would limit one code.
struct InFours : OneThread {
  /// Rounding adds up to 2, and a table entry holds ±127.
  static constexpr Grid kGrid{124.5};

  template <class Coordinate>
  static Moments measure(Index dims, const Coordinate& coordinate) {
    Moments moments = OneThread::measure(dims, coordinate);
    for_pieces({0, dims}, 4, [&](Range four) {
      double sum = 0;
      for (Index d = four.begin; d < four.end; ++d) sum += std::fabs(coordinate(d));
      moments.peak = larger(moments.peak, sum);
    });
    return moments;
  }
};

}  // namespace

template <class T>
PlaneQueries code_plane_queries(const Quantiser<T>& quantiser, const Batch& batch) {
  Quantiser<T> in_fours = quantiser;
  in_fours.grid = InFours::kGrid;
  PlaneQueries coded;
  std::vector<int> codes(round_up(quantiser.dims, 8));
  coded.tables.reserve(batch.count * codes.size() * 4);
  for (Index query = 0; query < batch.count; ++query) {
    coded.bounds.push_back(
        code_query<InFours>(in_fours, batch.query(query), batch.squares[query],
                            [&](Index d, std::int8_t code) { codes[d] = +code; }));
    for (std::size_t first = 0; first < codes.size(); first += 4) {
      for (unsigned bits = 0; bits < 16; ++bits) {
        int sum = PlaneQueries::kOffset;
        for (unsigned i = 0; i < 4; ++i)
          sum += (bits >> i & 1U) != 0 ? codes[first + i] : -codes[first + i];
        coded.tables.push_back(sum);
      }
    }
  }
  return coded;
}

template <class T>
void code_planes(const Problem& problem, const Quantiser<T>& quantiser, Range rows,
                 PlaneTiles tiles) {
  const Kernels<T>& kernels = best_kernels<T>();
  const Index dims = problem.dims();
  std::vector<T> scratch;
  std::vector<T> coordinates(round_up(dims, kPartialSums));
  std::vector<float> narrowed(coordinates.size());
  std::array<std::uint8_t, kPlaneRows> allowed{};
  for_pieces(rows, kPlaneRows, [&](Range tile) {
    problem.read_allowed(tile, allowed);
    for (Index i = 0; i < kPlaneRows; ++i) {
      const auto row = problem.gallery.read({tile.begin + i, tile.begin + i + 1}, scratch);
      if (allowed[i] != 0) problem.check_rows(problem.gallery, tile.begin + i, row);
      kernels.code_planes(quantiser, allowed[i] != 0 ? row.data() : nullptr, tiles, i,
                          coordinates.data(), narrowed.data());
    }
    for (std::size_t level = 0; level < tiles.size(); ++level) {
      if (tiles[level] != nullptr) tiles[level] += PlaneLayout::of(quantiser, level).tile_bytes();
    }
  });
}

template PlaneQueries code_plane_queries(const Quantiser<float>&, const Batch&);
template PlaneQueries code_plane_queries(const Quantiser<double>&, const Batch&);
template void code_planes(const Problem&, const Quantiser<float>&, Range, PlaneTiles);
template void code_planes(const Problem&, const Quantiser<double>&, Range, PlaneTiles);

}  // namespace shardrun::search
