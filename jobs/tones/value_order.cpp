#include "tones/value_order.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace shardrun::tones {

bool pieces_overlap(const Array& times, Range slice, Index piece) {
  constexpr Index kMostPieces = 32;
  constexpr Index kSamples = 16;
  const Index pieces = slice.size() / piece;
  if (pieces < 2) return false;
  const Index looked_at = std::min(pieces, kMostPieces);
  double least = INFINITY;
  double most = -INFINITY;
  double spans = 0;
  for (Index i = 0; i < looked_at; ++i) {
    const Index first = slice.begin + i * (pieces - 1) / (looked_at - 1) * piece;
    std::array<double, kSamples> sample{};
    for (Index j = 0; j < kSamples; ++j)
      sample[j] = times.value(first + j * (piece - 1) / (kSamples - 1));
    const auto [low, high] = std::ranges::minmax(sample);
    least = std::min(least, low);
    most = std::max(most, high);
    spans += high - low;
  }
  const double covered =
      spans * static_cast<double>(slice.size()) / static_cast<double>(looked_at * piece);
  return covered > 2 * (most - least);
}

template <class Visit>
void ValueOrder::for_times(Range places, const Visit& visit) const {
  std::vector<double> scratch;
  for_pieces(places, kKiB, [&](Range some) {
    Index place = some.begin;
    for (const double time : times_.elements(some, scratch)) {
      const double position = buckets_per_second_ > 0 ? (time - least_) * buckets_per_second_ : 0;
      visit(place++, time, std::min(static_cast<Index>(position), std::ssize(starts_) - 1));
    }
    context_.poll();
  });
}

ValueOrder::ValueOrder(Context& context, const Array& times, Range slice, Index chunk,
                       Index signals)
    : context_(context),
      times_(times),
      slice_(slice),
      starts_(std::min(8 * ceil_div(slice.size(), chunk) + 1, ceil_div(chunk, 4))),
      file_(context.resources().scratch) {
  double most = -INFINITY;
  std::vector<double> scratch;
  for_pieces(slice, chunk, [&](Range some) {
    const auto [low, high] = std::ranges::minmax(times.finite_elements(some, scratch));
    least_ = std::min(least_, low);
    most = std::max(most, high);
  });
  const double rate = static_cast<double>(starts_.size()) / (most - least_);
  if (std::isnormal(rate)) buckets_per_second_ = rate;

  for_times(slice_, [&](Index /*place*/, double /*time*/, Index bucket) { ++starts_[bucket]; });
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), Index{0});
  const Index count = (1 + signals) * slice_.size();
  rows_ = {reinterpret_cast<double*>(file_.reserve(count * kBytes<double>)),
           static_cast<std::size_t>(count)};
  cursors_ = starts_;
  for_times(slice_,
            [&](Index /*place*/, double time, Index bucket) { rows_[cursors_[bucket]++] = time; });
}

std::vector<double> ValueOrder::restore(Index signal, Range places) {
  if (places.begin == slice_.begin) cursors_ = starts_;
  const auto ordered = sums(signal, slice_);
  std::vector<double> values(places.size());
  for_times(places, [&](Index place, double /*time*/, Index bucket) {
    values[place - places.begin] = ordered[cursors_[bucket]++];
  });
  return values;
}

}  // namespace shardrun::tones
