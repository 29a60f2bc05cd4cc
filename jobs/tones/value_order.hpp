#pragma once

#include "shardrun/context.hpp"
#include "shardrun/spill.hpp"

namespace shardrun::tones {

/// Whether the slice's pieces of this length together span its times more than twice over, judged
/// by a small sample.
bool pieces_overlap(const Array& times, Range slice, Index piece);

/// Unsorted times, put nearly in order of value in a temporary file. Without that, every chunk of
/// them would span the whole record, and the work would grow as the square of its length.
class ValueOrder {
 public:
  /// Sorts the times by bucket, and makes room for the sums of so many signals. It refuses NaN.
  ValueOrder(Context& context, const Array& times, Range slice, Index chunk, Index signals);

  /// These take places within the slice, in the new order.
  [[nodiscard]] std::span<const double> times(Range places) const { return row(0, places); }
  [[nodiscard]] std::span<double> sums(Index signal, Range places) const {
    return row(1 + signal, places);
  }

  /// A signal's sums in the given order. Call it for consecutive `places`, from the slice's start.
  std::vector<double> restore(Index signal, Range places);

 private:
  [[nodiscard]] std::span<double> row(Index number, Range places) const {
    return rows_.subspan(number * slice_.size() + places.begin - slice_.begin, places.size());
  }
  /// Calls `visit(place, time, bucket)`.
  template <class Visit>
  void for_times(Range places, const Visit& visit) const;

  Context& context_;
  const Array& times_;
  Range slice_;
  double least_ = INFINITY;
  double buckets_per_second_ = 0;
  /// For each bucket, its first place and its next.
  std::vector<Index> starts_;
  std::vector<Index> cursors_;
  SpillFile file_;
  std::span<double> rows_;
};

}  // namespace shardrun::tones
