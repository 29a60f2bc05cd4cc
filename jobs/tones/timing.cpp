#include "tones/timing.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "tones/cpu/kernels.hpp"

namespace shardrun::tones {

Index guess_run_length(const Array& times) {
  constexpr Index kLongestRun = Index{1} << 16;
  constexpr Index kPiece = 512;
  std::vector<double> scratch;
  const Index end = std::min(times.size(), kLongestRun);
  double step = 0;
  for (Index first = 0; first + 1 < end; first += kPiece) {
    const auto t = times.elements({first, std::min(first + kPiece + 1, end)}, scratch);
    if (first == 0) step = t[1] - t[0];
    for (Index i = 1; i < std::ssize(t); ++i) {
      if (std::abs(t[i] - t[i - 1] - step) <= 1e-3 * std::abs(step) + 0x1p-50 * std::abs(t[i]))
        continue;
      if (first + i > 2 && times.size() % (first + i) == 0) return first + i;
      first = end;
      break;
    }
  }
  const Index last_axis = times.shape().size() > 1 ? times.shape().back() : 0;
  return last_axis > 2 && last_axis < times.size() ? last_axis : 0;
}

Timing::Timing(Context& context, std::span<const double> all, Index length)
    : times(all),
      count(std::ssize(all)),
      run_length(length > 0 && count % length == 0 ? length : count) {
  const Index runs = count / run_length;
  step =
      (times[run_length - 1] - times[0]) / static_cast<double>(std::max<Index>(run_length - 1, 1));
  run_step = (anchor(runs - 1) - anchor(0)) / static_cast<double>(std::max<Index>(runs - 1, 1));

  std::mutex mutex;
  Survey whole;
  context.parallel(
      {0, count}, 32 * kKiB, context.resources().threads, [&](Range piece, int /*worker*/) {
        Survey survey;
        for (Index at = piece.begin; at < piece.end;) {
          const Index run = at / run_length;
          const Index to_middle = runs / 2 - run;
          const Index end = std::min((run + 1) * run_length, piece.end);
          const double drift =
              std::fma(static_cast<double>(to_middle), run_step, anchor(run) - anchor(runs / 2));
          best_kernels().survey(times.subspan(at, end - at), anchor(run), step,
                                at % run_length - run_length / 2, drift, survey);
          at = end;
        }
        const std::scoped_lock lock(mutex);
        whole = {std::min(whole.least, survey.least), std::max(whole.most, survey.most),
                 std::max(whole.run_residual, survey.run_residual),
                 std::max(whole.lattice_residual, survey.lattice_residual),
                 whole.poison + survey.poison};
      });
  least = whole.least;
  most = whole.most;
  reach = std::max(-least, most) + whole.poison;
  run_residual = whole.run_residual;
  lattice_residual = whole.lattice_residual;
}

void Timing::measure_gaps() {
  if (!gaps_.empty()) return;
  gaps_.resize(2048);
  for (std::size_t i = 1; i < times.size(); ++i) {
    const double gap = std::abs(times[i] - times[i - 1]);
    Gaps& octave = gaps_[std::bit_cast<std::uint64_t>(gap) >> 52U];
    octave.count += 1;
    octave.sum += gap;
  }
  std::erase_if(gaps_, [](const Gaps& octave) { return octave.count == 0; });
}

double Timing::occupied(double duration) const {
  const double all =
      std::min(std::max(std::ceil((most - least) / duration), 1.0), static_cast<double>(count));
  if (gaps_.empty()) return all;
  // A gap enters a new stretch as often as it is long, and at most once.
  double entered = 1;
  for (const Gaps& octave : gaps_) entered += std::min(octave.count, octave.sum / duration);
  return std::min(all, entered * static_cast<double>(count) / static_cast<double>(times.size()));
}

}  // namespace shardrun::tones
