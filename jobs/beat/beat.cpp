// An FMCW radar's beat signal: the sum over targets of
// g·exp(i·(2π·(f₀·τ + S·τ·u − S·τ²/2) + φ(t) − φ(t − τ))), where φ is a sum of tones.
//
// φ is band-limited, so `tones`' engine sums it only once, on a grid whose step divides that of the
// chirps' samples. A delay is then the same fraction of a step all along a chirp, and φ(t − τ) is a
// short FIR filter over that grid, with one set of Kaiser–Bessel weights for each target and chirp.
// Where the chirps are not evenly sampled, φ is summed at each target's delayed times instead.
//
// The times are taken in tiles, and the targets in blocks, which both depend on the input alone.
// The blocks' sums are added in fixed point. So the ranks may divide the targets or the tiles, and
// the bits are the same.
#include "registry.hpp"

#include <algorithm>

#include "beat/check.hpp"
#include "beat/engine.hpp"
#include "beat/noise.hpp"
#include "io/complex.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::beat {
namespace {

using Complex = std::complex<double>;

/// With so many targets on a rank, it hardly counts that every rank sums the noise.
constexpr Index kManyTargets = 1024;
/// A tile with more pairs of a target and a time is too long to go without a checkpoint.
constexpr double kMostPairsUnsaved = 1e9;
constexpr Index kMostCheckedTerms = 4 * kMiB;

void add_units(std::vector<Index>& into, const std::vector<Index>& other) {
  std::ranges::transform(into, other, into.begin(), std::plus());
}

class BeatJob final : public Job {
 public:
  BeatJob(Context& context, const Arguments& arguments)
      : context_(context),
        inputs_(arguments),
        given_times_(arguments.get<Array>("times")),
        asked_split_(arguments.get<std::string>("split")),
        engine_(
            make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_beat_cuda_engine), context)) {
    context.report().inputs = inputs_.description;
    context.report().notes = inputs_.noise.notes();
  }

  void run() override {
    loaded_.reset();
    noise_.reset();
    survey_ = std::make_unique<Survey>(context_, inputs_);
    plan_ = std::make_unique<Plan>(inputs_, *survey_, context_.resources().gpu != nullptr);
    context_.require_memory(plan_->working_bytes(), "a tile of the beat signal");
    noise_ = std::make_unique<Noise>(context_, inputs_, *plan_);
    // The sum of the gains is itself rounded, which the spare bit of an Index allows for.
    std::frexp(survey_->gain, &exponent_);

    context_.declare("beat", kComplex128, inputs_.output_shape);
    const bool by_targets = context_.choice("by targets", prefers_targets());
    by_targets ? split_targets() : split_times();
    if (inputs_.noise.is_from_mask) tones::write_tones(context_, inputs_.noise);

    JobReport& job_report = context_.report();
    job_report.method = kMethodNames[static_cast<int>(plan_->method)];
    job_report.details = {{"split", by_targets ? "targets" : "times"},
                          {"method", job_report.method}};
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    return {{given_times_}, {{"beat", inputs_.output_shape.size() - given_times_.shape().size()}}};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (plan_->tiles() == 0 || !can_check(inputs_.targets())) return;
    const Index element = sample.pick(element_count(inputs_.output_shape));
    const auto parts = as_pairs(outputs.read("beat")).values({2 * element, 2 * element + 2});
    check_sum(context_, inputs_, *survey_, {0, inputs_.targets()}, element, {parts[0], parts[1]});
  }

  /// With too many targets for the plain sum, the backend works out one of them again.
  void check_shard(Sample& sample) override {
    if (!loaded_ || can_check(inputs_.targets()) || !can_check(1)) return;
    const Tile tile = plan_->tile(*loaded_);
    const Range target = sample.pick({0, inputs_.targets()}, 1);
    const Index time = sample.pick(tile.size());
    check_sum(context_, inputs_, *survey_, target, first_element(tile) + time,
              from_units(sum(*loaded_, target))[time]);
  }

 private:
  [[nodiscard]] bool can_check(Index targets) const {
    // Setting up a target's sum costs about as much as this many tones.
    return targets <= kMostCheckedTerms / (inputs_.noise.freqs.size() + 256);
  }

  [[nodiscard]] bool prefers_targets() const {
    if (inputs_.targets() == 0 || asked_split_ == "times") return false;
    const Index ranks = context_.team().size();
    const double pairs = static_cast<double>(inputs_.targets()) * work_of_target();
    return asked_split_ == "targets" || plan_->tiles() < 2 * ranks ||
           inputs_.targets() >= kManyTargets * ranks || pairs > kMostPairsUnsaved;
  }

  /// In a tile, for the progress bar. A sum of tones advances that by its times.
  [[nodiscard]] double work_of_target() const {
    return static_cast<double>(plan_->tile_size() * (plan_->method == Method::Echoes ? 2 : 1));
  }

  void begin_stage(Range shard, Index tiles, Index targets) {
    context_.report().shard = shard;
    const Index shared = plan_->samples / plan_->together;
    context_.begin_stage(
        "beat", static_cast<double>(tiles) * (static_cast<double>(targets) * work_of_target() +
                                              static_cast<double>(shared)));
  }

  void split_targets() {
    const Blocks blocks{inputs_.targets(), kTargetsPerBlock};
    begin_stage(context_.shard(blocks), plan_->tiles(), context_.shard(blocks).size());
    iterate(context_, "tiles", plan_->tiles(), [&](Index tile) {
      const auto units = fold_slices<Index>(
          context_, {"targets", "sums"}, blocks,
          [&](Range targets) { return fold_exact(context_, sum(tile, targets), add_units); },
          add_units);
      if (context_.is_root())
        context_.write<Complex>("beat", first_element(plan_->tile(tile)), from_units(units));
      return true;
    });
  }

  void split_times() {
    const Blocks tiles{plan_->tiles(), 1};
    begin_stage(context_.shard(tiles), context_.shard(tiles).size(), inputs_.targets());
    map_windows(context_, "beat", tiles, 1, [&](Range one) {
      if (one.empty()) return write_together<Complex>(context_, "beat", 0, {});
      write_together<Complex>(context_, "beat", first_element(plan_->tile(one.begin)),
                              from_units(sum(one.begin, {0, inputs_.targets()})));
    });
  }

  /// These targets' echoes over a tile, in fixed point.
  std::vector<Index> sum(Index number, Range targets) {
    const Tile tile = plan_->tile(number);
    if (targets.empty()) return std::vector<Index>(2 * tile.size());
    if (loaded_ != number) engine_->load(noise_->load(tile));
    loaded_ = number;
    engine_->begin();
    for_pieces(targets, plan_->batch, [&](Range some) {
      const auto gains = polar_gains(some);
      const auto delays = read_delays(some, tile.rows);
      engine_->add({some.size(), gains.data(), delays.data(), noise_->echoes(delays)});
      context_.advance(static_cast<double>(some.size() * tile.size()));
    });
    return engine_->finish();
  }

  [[nodiscard]] std::vector<Gain> polar_gains(Range targets) const {
    std::vector<Gain> gains;
    gains.reserve(targets.size());
    for (const Complex gain : inputs_.read_gains(targets))
      gains.push_back({std::ldexp(std::abs(gain), kUnitBits - exponent_), std::arg(gain) / kTurn});
    return gains;
  }

  /// [target][row]
  [[nodiscard]] std::vector<double> read_delays(Range targets, Range rows) const {
    std::vector<double> delays(targets.size() * rows.size());
    for (Index target = targets.begin; target < targets.end; ++target) {
      const auto own =
          std::span(delays).subspan((target - targets.begin) * rows.size(), rows.size());
      if (inputs_.moves) {
        inputs_.delays.copy_to(target * inputs_.rows() + rows.begin, own);
      } else {
        std::ranges::fill(own, inputs_.delays.value(target));
      }
    }
    return delays;
  }

  [[nodiscard]] std::vector<Complex> from_units(std::span<const Index> units) const {
    // In two steps, as one unit may be too small for float64.
    const double unit = std::ldexp(1.0, -kUnitBits);
    const double scale = std::ldexp(1.0, exponent_);
    const auto part = [&](std::size_t i) { return static_cast<double>(units[i]) * unit * scale; };
    std::vector<Complex> values(units.size() / 2);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = {part(2 * i), part(2 * i + 1)};
    return values;
  }

  [[nodiscard]] Index first_element(const Tile& tile) const {
    return (tile.realisation * inputs_.rows() + tile.rows.begin) * inputs_.columns() +
           tile.columns.begin;
  }

  Context& context_;
  Inputs inputs_;
  Array given_times_;
  std::string asked_split_;
  std::unique_ptr<Engine> engine_;

  // Set afresh by each run.
  std::unique_ptr<Survey> survey_;
  std::unique_ptr<Plan> plan_;
  std::unique_ptr<Noise> noise_;
  /// The gains' sizes add up to less than 2 to this power.
  int exponent_ = 0;
  /// The tile that the engine has.
  std::optional<Index> loaded_;
};

std::vector<Option> options() {
  std::vector<Option> all{
      {.name = "times",
       .kind = Kind::Array,
       .value = "ARRAY",
       .help = "The sample times in seconds, [R, C] for R chirps of C samples",
       .required = true,
       .takes_any_shape = true},
      or_number(required_array("delays",
                               "Each target's round-trip time in seconds: [T], or [T, R] if it "
                               "changes from chirp to chirp")),
      or_number({.name = "gains",
                 .kind = Kind::Array,
                 .value = "ARRAY",
                 .help = "Each target's amplitude, real or complex, [T] (default: 1)",
                 .takes_complex = true}),
      {"carrier", Kind::Real, "HZ", "The frequency at the start of a chirp", "", true},
      {"slope", Kind::Real, "HZ/S", "How fast the frequency rises during a chirp", "", true}};
  constexpr std::array kOfNoise{"freqs", "amps", "phases", "mask", "count", "seed", "tol"};
  for (Option option : tones::job_spec().options) {
    option.is_per_call = false;
    if (std::ranges::contains(kOfNoise, option.name)) all.push_back(option);
  }
  all.push_back({"split", Kind::Choice, "auto|targets|times",
                 "Whether the ranks divide the targets or the times among them", "auto"});
  return all;
}

}  // namespace

JobSpec job_spec() {
  return {
      .name = "beat",
      .summary = "An FMCW radar's beat signal from many targets, with phase noise",
      .examples = {"shardrun beat --times t.npy --delays trips.npy --gains g.npy --carrier 77e9 "
                   "--slope 3e13 --mask oscillator.csv --out frame"},
      .options = options(),
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<BeatJob>(context, arguments);
          },
      .outputs = {
          {"beat",
           "The complex beat signal, in the shape of --times; realisations add a leading axis"},
          {"freqs", "With --mask: the tones' frequencies"},
          {"amps", "With --mask: their amplitudes"},
          {"phases", "With --mask: their phases"}}};
}

}  // namespace shardrun::beat
