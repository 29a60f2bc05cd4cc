#pragma once

#include "shardrun/context.hpp"
#include "shardrun/spill.hpp"

namespace shardrun::tones {

/// Unsorted times, put nearly in order of value in a temporary file. Without that, every chunk of
/// them would span the whole record, and the work would grow as the square of its length.
class ValueOrder {
 public:
  /// Whether chunks of this length overlap so much that the order pays. It refuses NaN.
  ValueOrder(Context& context, const Array& times, Range slice, Index chunk);
  [[nodiscard]] bool pays() const { return pays_; }

  /// Sorts the times by bucket, and makes room for the sums of so many signals.
  void arrange(Index signals);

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
  Index buckets_;
  double least_ = INFINITY;
  double buckets_per_second_ = 0;
  bool pays_ = false;
  /// For each bucket, its first place and its next.
  std::vector<Index> starts_;
  std::vector<Index> cursors_;
  SpillFile file_;
  std::span<double> rows_;
};

}  // namespace shardrun::tones
