// Keeps a rank's 1-bit planes on the GPU, and tells from a sample whether a batch should use them.
#pragma once

#include "search/cpu/kernels.hpp"
#include "search/cuda/planes.hpp"
#include "search/cuda/shard.hpp"

namespace shardrun::search {

template <class T>
class ResidentPlanes {
 public:
  /// Only a search with a threshold can use planes, and a prepared job may yet be given one.
  static bool may_help(const Problem& problem) {
    return (problem.is_lasting || std::isfinite(problem.least_score)) &&
           problem.dims() <= kMostGpuPlaneDims &&
           (problem.planes || problem.method == Method::Screen);
  }

  ResidentPlanes(Context& context, const Problem& problem, const DeviceShard<T>& shard)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        shard_(shard),
        fitted_(problem.planes ? FittedQuantiser<T>(problem, problem.planes->quantiser)
                               : FittedQuantiser<T>(problem, shard.rows(), {})),
        layout_(PlaneLayout::of(fitted_.quantiser(), 0)) {
    const auto [begin, end] = shard.rows();
    const Index last = problem.planes ? std::clamp(problem.planes->rows.end, begin, end) : end;
    rows_ = {begin, begin + (last - begin) / kPlaneRows * kPlaneRows};
  }

  /// Whether the planes fit in `spare` bytes, beside the engine's `working_bytes` and the int8
  /// codes. Where those codes would not fit anyway, the planes take their place, and may lower
  /// `working_bytes` to do so.
  bool find_room(Index spare, Index& working_bytes) {
    const Index codes = shard_.rows().size() * RowCodes::row_bytes(problem_.dims(), kWhole);
    const bool codes_fit = codes <= spare - working_bytes;
    if (!codes_fit && bytes() <= spare - spare / 32)
      working_bytes = std::min(working_bytes, spare - bytes());
    if (codes_fit && !problem_.planes) searches_to_wait_ = kSearchesBeforeCoding;
    return !rows_.empty() &&
           bytes() <= spare - working_bytes - (codes_fit && !suffice() ? codes : 0);
  }

  /// Whether no codes or rows need stay on the GPU, as in one run of a few queries on a saved
  /// index.
  [[nodiscard]] bool suffice() const { return problem_.planes && problem_.method == Method::Scan; }
  /// The rows that have planes.
  [[nodiscard]] Range rows() const { return rows_; }
  [[nodiscard]] Index bytes() const {
    return tile_count() * layout_.tile_bytes() +
           kMostQueries * (layout_.groups * PlaneQueries::kGroupBytes + kBytes<QueryBound>);
  }
  [[nodiscard]] bool is_loaded() const { return !sample_.empty(); }

  void prepare() {
    if (searches_to_wait_ == 0) load();
  }

  /// Whether the batch is to use the planes, in which case its queries are now ready. Each query's
  /// list has room for `capacity` candidates.
  bool begin(const Batch& batch, Index capacity) {
    if (batch.count > kMostQueries || !std::isfinite(problem_.least_score) || capacity < kPlaneRows)
      return false;
    searches_to_wait_ = std::max(searches_to_wait_ - 1, 0);
    if (searches_to_wait_ > 0) return false;
    if (!is_loaded()) load();
    const PlaneQueries queries = code_plane_queries(fitted_.quantiser(), batch);
    const bool uses = is_selective(queries);
    context_.report().details["rows_by_planes_in_last_batch"] = uses ? rows_.size() : 0;
    if (!uses) return false;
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
  /// Planes that are neither saved nor standing in for the int8 codes are made only after this many
  /// searches that could have used them.
  static constexpr int kSearchesBeforeCoding = 64;

  [[nodiscard]] Index tile_count() const { return rows_.size() / kPlaneRows; }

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

  /// Whether few enough of the sample's rows pass the screen.
  [[nodiscard]] bool is_selective(const PlaneQueries& queries) const {
    // A candidate costs a read of its row, and far more if that is on the host.
    const double most_share = shard_.has_all_values() || !shard_.has_all_codes() ? 0.1 : 0.002;
    std::vector<float> thresholds;
    thresholds.reserve(queries.bounds.size());
    for (const QueryBound& bound : queries.bounds)
      thresholds.push_back(bound.bound_threshold(problem_.least_score));
    const Index tiles = std::ssize(sample_) / layout_.tile_bytes();
    const auto most_hits = static_cast<Index>(
        most_share * static_cast<double>(tiles * kPlaneRows * std::ssize(thresholds)));
    std::vector<Hit> hits(most_hits + kPlaneRows);
    return best_kernels<T>().screen_planes(layout_, sample_.data(), tiles, queries,
                                           thresholds.data(), hits) <= most_hits;
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  const DeviceShard<T>& shard_;
  FittedQuantiser<T> fitted_;
  PlaneLayout layout_;
  Range rows_;
  int searches_to_wait_ = 0;
  cuda::DeviceArray<std::byte> tiles_;
  /// Some of the tiles, on the host.
  std::vector<std::byte> sample_;
  cuda::DeviceArray<std::uint8_t> tables_;
  cuda::DeviceArray<QueryBound> bounds_;
};

}  // namespace shardrun::search
