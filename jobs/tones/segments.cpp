#include "tones/segments.hpp"

#include <algorithm>
#include <numeric>

namespace shardrun::tones {
namespace {

std::vector<Segment> pieces_of_runs(const Timing& timing, Index samples) {
  std::vector<Segment> list;
  for (Index run = 0; run < timing.count / timing.run_length; ++run) {
    const Index start = run * timing.run_length;
    for_pieces({start, start + timing.run_length}, samples, [&](Range piece) {
      const Index shift = piece.begin - start + samples / 2 - timing.run_length / 2;
      list.push_back(
          {std::fma(static_cast<double>(shift), timing.step, timing.anchor(run)), piece});
    });
  }
  return list;
}

}  // namespace

Segments::Segments(const Timing& timing, const Band& band) {
  if (band.method == Method::Rows) {
    list = pieces_of_runs(timing, band.axis.samples);
    return;
  }
  const auto times = timing.times;
  const Stretches stretches(timing, band);
  const Index count = stretches.count;

  if (count > 1 && !std::is_sorted(times.begin(), times.end())) {
    order.resize(times.size());
    if (count <= timing.count) {
      std::vector<std::int32_t> next(count + 1);
      for (const double time : times) ++next[stretches.of(time) + 1];
      std::partial_sum(next.begin(), next.end(), next.begin());
      for (std::int32_t i = 0; i < timing.count; ++i) order[next[stretches.of(times[i])]++] = i;
    } else {
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](auto a, auto b) { return times[a] < times[b]; });
    }
  }
  const auto stretch_at = [&](Index place) {
    return stretches.of(times[order.empty() ? place : order[place]]);
  };
  for (Index begin = 0; begin < timing.count;) {
    const Index stretch = stretch_at(begin);
    const Index end = begin + first_where(timing.count - begin, [&](Index i) {
                        return stretch_at(begin + i) != stretch;
                      });
    list.push_back({stretches.anchor(stretch), {begin, end}});
    begin = end;
  }
}

}  // namespace shardrun::tones
