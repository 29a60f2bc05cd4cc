#include "beat/noise.hpp"

#include <algorithm>

#include "shardrun/formula.hpp"

namespace shardrun::beat {
namespace {

/// In turns, and raised by what the filter's window will take from each tone.
tones::Inputs scaled(tones::Inputs noise, const Plan& plan, const Window& window) {
  constexpr Index kRun = 256;
  const Array given = noise.amps;
  const auto fill = [given, freqs = noise.freqs, &plan, &window](Index run, std::span<double> out) {
    const Range some{run * kRun, std::min((run + 1) * kRun, given.size())};
    given.copy_to(some.begin, out.first(some.size()));
    for (double& amplitude : out) amplitude /= kTurn;
    for (Index at = some.begin; at < some.end && plan.method == Method::Filter;) {
      const Index tone = at % freqs.size();
      for (const double frequency :
           freqs.values({tone, std::min(tone + some.end - at, freqs.size())})) {
        double correction = 0;
        window.correction(frequency * plan.grid.step, correction);
        out[at++ - some.begin] *= correction;
      }
    }
  };
  noise.amps = run_formula_array<double>(given.name(), given.shape(), kRun, fill);
  return noise;
}

}  // namespace

Noise::Noise(Context& context, const Inputs& inputs, const Plan& plan)
    : context_(context),
      inputs_(inputs),
      plan_(plan),
      window_(plan.method == Method::Filter ? plan.window.fit() : Window{}),
      tones_(scaled(inputs.noise, plan, window_)),
      chunking_(plan.samples, plan.tones, plan.grid_bytes),
      engine_(tones::make_engine_for(context)),
      driver_(context, tones_, chunking_, *engine_, plan.tolerance, std::nullopt),
      wanted_(plan.samples + kSlack),
      found_(kSlack +
             (plan.method == Method::Echoes ? kTargetsPerBlock * plan.tile_size() : plan.samples)) {
  // A plan that suited this rank's threads would round differently on another.
  driver_.planned_threads = 1;
}

std::span<const double> Noise::sum(std::span<const double> times, Index run_length) {
  tones::Timing timing(context_, times, run_length);
  engine_->begin(times, 1);
  driver_.add(timing, {0, tones_.freqs.size()}, {tile_.realisation, tile_.realisation + 1});
  return engine_->finish(false);
}

Chirps Noise::load(const Tile& tile) {
  const Array& times = tones_.times;
  const Index columns = tile.columns.size();
  const Index first = tile.rows.begin * inputs_.columns() + tile.columns.begin;
  tile_ = tile;
  times_ = times.elements({first, first + tile.size()}, scratch_);
  since_.reserve(plan_.tile_size());
  since_.resize(tile.size());
  sent_.assign(tile.size(), 0);
  for (Index row = 0; row < tile.rows.size(); ++row) {
    const double start = times.value((tile.rows.begin + row) * inputs_.columns());
    for (Index i = row * columns; i < (row + 1) * columns; ++i) since_[i] = times_[i] - start;
  }
  Chirps chirps{.carrier = inputs_.carrier,
                .slope = inputs_.slope,
                .rows = tile.rows.size(),
                .columns = columns,
                .since = since_.data(),
                .sent = sent_.data(),
                .taps = 0,
                .window = nullptr,
                .grid = plan_.grid,
                .fine = nullptr};
  if (plan_.method == Method::Echoes) {
    chirps.taps = 1;
    std::ranges::copy(sum(times_, columns), sent_.begin());
  } else if (plan_.method == Method::Filter) {
    chirps.taps = window_.width;
    chirps.window = &window_;
    chirps.fine = found_.data();
    sample_finely(chirps);
  }
  return chirps;
}

void Noise::sample_finely(const Chirps& chirps) {
  const FineGrid grid = plan_.grid;
  const Index length = chirps.fine_length();
  const auto for_rows = [&](const auto& visit) {
    context_.parallel({0, chirps.rows}, ceil_div(8 * kKiB, length), context_.resources().threads,
                      [&](Range rows, int /*worker*/) {
                        for (Index row = rows.begin; row < rows.end; ++row) visit(row);
                      });
  };
  const Index middle = inputs_.columns() / 2;
  const auto first = static_cast<double>((tile_.columns.begin - middle) * grid.phases - grid.lead);
  for_rows([&](Index row) {
    const double anchor = tones_.times.value((tile_.rows.begin + row) * inputs_.columns() + middle);
    double* times = wanted_.data() + row * length;
    for (int i = 0; i < length; ++i) times[i] = anchor + (first + i) * grid.step;
  });
  const auto samples = sum({wanted_.data(), wanted_.data() + chirps.rows * length}, length);

  const tones::Stencil undelayed = chirps.stencil(0);
  std::array<double, tones::kWidestWindow> weights{};
  for (int tap = 0; tap < chirps.taps; ++tap) window_.weight(tap, undelayed.offset, weights[tap]);
  for_rows([&](Index row) {
    double* to = found_.data() + row * length;
    for (Index phase = 0; phase < grid.phases; ++phase) {
      for (Index i = phase; i < length; i += grid.phases) *to++ = samples[row * length + i];
    }
    double* sent = &sent_[row * chirps.columns];
    for (int tap = 0; tap < chirps.taps; ++tap) {
      const double* run = chirps.fine_run(row, static_cast<unsigned>(undelayed.first) + tap);
      for (Index i = 0; i < chirps.columns; ++i) sent[i] += weights[tap] * run[i];
    }
  });
}

const double* Noise::echoes(std::span<const double> delays) {
  if (plan_.method != Method::Echoes) return nullptr;
  const Index rows = tile_.rows.size();
  const Index columns = tile_.columns.size();
  for_pieces({0, std::ssize(delays)}, plan_.together * rows, [&](Range runs) {
    double* end = wanted_.data();
    for (Index run = runs.begin; run < runs.end; ++run) {
      for (const double time : times_.subspan(run % rows * columns, columns))
        *end++ = time - delays[run];
    }
    std::ranges::copy(sum({wanted_.data(), end}, columns), found_.data() + runs.begin * columns);
  });
  return found_.data();
}

}  // namespace shardrun::beat
