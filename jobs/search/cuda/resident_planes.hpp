// Keeps a rank's 1-bit planes on the GPU, and tells from a sample whether a batch should use them.
#pragma once

#include "search/cpu/kernels.hpp"
#include "search/cuda/planes.hpp"
#include "search/quantiser.hpp"

namespace shardrun::search {

template <class T>
class ResidentPlanes {
 public:
  ResidentPlanes(Context& context, const Problem& problem, Range shard)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        fitted_(problem.planes ? FittedQuantiser<T>(problem, problem.planes->quantiser)
                               : FittedQuantiser<T>(problem, shard, {})),
        layout_(PlaneLayout::of(fitted_.quantiser(), 0)) {
    const Index end =
        problem.planes ? std::clamp(problem.planes->rows.end, shard.begin, shard.end) : shard.end;
    rows_ = {shard.begin, shard.begin + (end - shard.begin) / kPlaneRows * kPlaneRows};
  }

  /// Those that it covers.
  [[nodiscard]] Range rows() const { return rows_; }
  [[nodiscard]] Index bytes() const {
    return tile_count() * layout_.tile_bytes() +
           kMostQueries * (layout_.groups * PlaneQueries::kGroupBytes + kBytes<QueryBound>);
  }
  [[nodiscard]] bool is_loaded() const { return !sample_.empty(); }

  void load() {
    const Index bytes = layout_.tile_bytes();
    const Index sampled_apart = ceil_div(tile_count(), kSampledTiles);
    tiles_ = {device_, tile_count() * bytes};
    std::vector<std::byte> sample;
    std::vector<std::byte> coded;
    for_pieces(rows_, ceil_div(16 * kMiB, bytes) * kPlaneRows, [&](Range some) {
      const Index first = (some.begin - rows_.begin) / kPlaneRows;
      const Index count = some.size() / kPlaneRows;
      coded.resize(count * bytes);
      context_.parallel(
          some, 16 * kPlaneRows, context_.resources().threads, [&](Range few, int /*worker*/) {
            std::byte* to = &coded[(few.begin - some.begin) / kPlaneRows * bytes];
            if (problem_.planes) {
              std::copy_n(problem_.planes->tiles(0, few), few.size() / kPlaneRows * bytes, to);
            } else {
              code_planes(problem_, fitted_.quantiser(), few, {to});
            }
          });
      device_.upload<std::byte>(coded, tiles_.data() + first * bytes);
      for (Index tile = round_up(first, sampled_apart); tile < first + count; tile += sampled_apart)
        sample.append_range(std::span(coded).subspan((tile - first) * bytes, bytes));
    });
    sample_ = std::move(sample);
  }

  static bool suits(const Problem& problem, Index queries) {
    return queries <= kMostQueries && std::isfinite(problem.least_score);
  }

  /// Makes the batch's queries ready, unless over `most` of the pairs would pass.
  bool begin(const Batch& batch, double most) {
    const PlaneQueries queries = code_plane_queries(fitted_.quantiser(), batch);
    std::vector<float> thresholds;
    thresholds.reserve(batch.count);
    for (const QueryBound& bound : queries.bounds)
      thresholds.push_back(bound.bound_threshold(problem_.least_score));
    const Index tiles = std::ssize(sample_) / layout_.tile_bytes();
    const auto allowed =
        static_cast<Index>(most * static_cast<double>(tiles * kPlaneRows * batch.count));
    std::vector<Hit> hits(allowed + kPlaneRows);
    if (best_kernels<T>().screen_planes(layout_, sample_.data(), tiles, queries, thresholds.data(),
                                        hits) > allowed)
      return false;
    tables_ = cuda::to_device<std::uint8_t>(device_, queries.tables);
    bounds_ = cuda::to_device<QueryBound>(device_, queries.bounds);
    return true;
  }

  [[nodiscard]] PlanesView from(Index row) const {
    return {layout_, tiles_.data() + (row - rows_.begin) / kPlaneRows * layout_.tile_bytes(),
            tables_.data(), bounds_.data()};
  }

 private:
  /// Each query reads the planes for itself, so with more the int8 codes are the shorter read.
  static constexpr Index kMostQueries = 4;
  static constexpr Index kSampledTiles = 32;

  [[nodiscard]] Index tile_count() const { return rows_.size() / kPlaneRows; }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  FittedQuantiser<T> fitted_;
  PlaneLayout layout_;
  Range rows_;
  cuda::DeviceArray<std::byte> tiles_;
  /// Some of the tiles, on the host.
  std::vector<std::byte> sample_;
  cuda::DeviceArray<std::uint8_t> tables_;
  cuda::DeviceArray<QueryBound> bounds_;
};

}  // namespace shardrun::search
