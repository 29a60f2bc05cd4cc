// Where a CPU engine's planes come from: a saved index, or a little more coding after each call.
#pragma once

#include "search/cpu/plane_screen.hpp"
#include "search/quantiser.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::search {

template <class T>
class PlaneSupply {
 public:
  /// What growing them for a shard of so many rows would take; 0 if they would not pay.
  static Index bytes_to_grow(const Quantiser<T>& quantiser, Index rows) {
    // Below this size the int8 codes stay in the cache, and planes save nothing.
    if (rows * quantiser.dims < 16 * kMiB || quantiser.dims < 64) return 0;
    return rows / kPlaneRows *
           (PlaneLayout::of(quantiser, 0).tile_bytes() +
            PlaneLayout::of(quantiser, 1).tile_bytes());
  }

  PlaneSupply(const Problem& problem, const Planes& saved)
      : problem_(problem), fitted_(problem, saved.quantiser), planes_(saved) {}

  /// Starts with no planes. They grow backwards from the end of the shard, which a search reaches
  /// last, when its K-th scores rule out the most.
  PlaneSupply(const Problem& problem, const FittedQuantiser<T>& fitted, Range shard)
      : problem_(problem), fitted_(problem, fitted.numbers()) {
    const Index tiles = shard.size() / kPlaneRows;
    const Index end = shard.begin + tiles * kPlaneRows;
    planes_.first_row = shard.begin;
    planes_.rows = {end, end};
    for (std::size_t level = 0; level < room_.size(); ++level) {
      const Index bytes = PlaneLayout::of(fitted_.quantiser(), level).tile_bytes();
      room_[level] = Buffer<std::byte>(tiles * bytes);
      planes_.levels[level] =
          Array::over("", kDType<std::uint8_t>, {tiles, bytes}, room_[level].data());
    }
  }

  [[nodiscard]] PlaneRound round_for(const Batch& batch) const {
    if (batch.count > kMostPlaneQueries || planes_.rows.empty()) return {};
    const Quantiser<T>& quantiser = fitted_.quantiser();
    return {&planes_,
            {PlaneLayout::of(quantiser, 0), PlaneLayout::of(quantiser, 1)},
            code_plane_queries(quantiser, batch)};
  }

  /// Codes some more rows, after a search in which the planes dealt with `screened` rows. Coding a
  /// row costs what its planes save in some thirty searches, so the existing planes pay for growth
  /// by a thirtieth in each search.
  void grow(Context& context, Index screened) {
    const Range coded = planes_.rows;
    if (room_[0].data() == nullptr || ++searches_ < kSearchesBeforeGrowth ||
        2 * screened < coded.size())
      return;
    const Index block = problem_.blocks().block_length;
    const Index count = std::max((coded.end - planes_.first_row) / 256, coded.size() / 30);
    const Index begin =
        std::max((coded.begin - std::max(count, block)) / block * block, planes_.first_row);
    context.parallel(
        {begin, coded.begin}, block, context.resources().threads, [&](Range rows, int /*worker*/) {
          PlaneTiles tiles{};
          for (std::size_t level = 0; level < tiles.size(); ++level)
            tiles[level] = room_[level].data() + (rows.begin - planes_.first_row) / kPlaneRows *
                                                     planes_.levels[level].row_length();
          code_planes(problem_, fitted_.quantiser(), rows, tiles);
        });
    planes_.rows.begin = begin;
  }

 private:
  static constexpr Index kSearchesBeforeGrowth = 8;

  const Problem& problem_;
  FittedQuantiser<T> fitted_;
  Planes planes_;
  std::array<Buffer<std::byte>, kPlaneBits.size()> room_;
  Index searches_ = 0;
};

}  // namespace shardrun::search
