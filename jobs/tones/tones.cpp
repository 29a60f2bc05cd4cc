// A sum of sinusoids, Σ 2·M·cos(2π·f·t + phase), at any times and within a stated error.
//
// The plain sum costs tones × times. The fast methods are non-uniform FFTs: each tone is spread
// onto a few cells of a grid with a Kaiser–Bessel window, the grid is transformed, and the window's
// effect is divided out. Evenly spaced runs of times are read straight off the transform, and
// scattered times are interpolated from it. A planner measures the times' structure, prices each
// method that keeps the bound and fits the memory, and may cut the frequencies into bands with a
// method each.
//
// Times, tones and signals are each taken in chunks. The ranks divide the tones and add their
// signals, or divide the times, whichever the planner finds cheaper.
#include "registry.hpp"

#include <algorithm>

#include "shardrun/passes.hpp"
#include "tones/check.hpp"
#include "tones/sum_driver.hpp"
#include "tones/value_order.hpp"

namespace shardrun::tones {
namespace {

/// Seconds to send and add one value in one round of a merge.
constexpr double kMergeSeconds = 2e-9;

constexpr Index kMostCheckedTones = kMiB;

enum class Split : std::uint8_t {
  Tones,
  /// By their places in the array.
  Times,
  /// The times by their values, so that no two ranks transform the same stretch of unsorted times.
  Stretches
};
constexpr std::array<const char*, 3> kSplitNames{"tones", "times", "stretches"};

class ToneJob final : public Job {
 public:
  ToneJob(Context& context, const Arguments& arguments)
      : context_(context),
        inputs_(context.resources().is_prepared ? without_tones(arguments) : arguments),
        tolerance_(tolerance_of(arguments)),
        asked_split_(arguments.get<std::string>("split")) {
    for (std::size_t i = 0; i < kMethodNames.size(); ++i) {
      if (arguments.get<std::string>("method") == kMethodNames[i]) method_ = static_cast<Method>(i);
    }
    context.report().inputs = inputs_.describe();
    context.report().notes = inputs_.notes();
    run_length_ = guess_run_length(inputs_.times);
    // Its chunk of times, which is at most a thirtieth of the cap.
    context.keep_memory(
        std::min(inputs_.times.size() * kBytes<double>, context.resources().memory / 30));
    engine_ = make_engine_for(context);
  }

  void take(const Arguments& arguments) override {
    Arguments all = arguments;
    all.set("times", inputs_.times);
    inputs_ = Inputs(all);
    longest_delay_.reset();
  }

  void release() noexcept override {
    engine_->release();
    merged_ = std::vector<double>();
    inputs_.freqs = inputs_.amps = {};
    inputs_.phases = inputs_.delays = std::nullopt;
  }

  void run() override {
    keep_tones_of_checkpoint();
    context_.declare("signal", kDType<double>, inputs_.output_shape);
    const Chunking chunking(context_, inputs_, run_length_);
    SumDriver driver(context_, inputs_, chunking, *engine_, tolerance_, method_);
    const Blocks time_blocks{inputs_.times.size(),
                             run_length_ > 0 && run_length_ <= chunking.times ? run_length_ : 1};
    const Range tone_shard = context_.shard({inputs_.freqs.size(), 1});
    // A prepared plan has no need to survey the same chunk of times again.
    if (order_ || !context_.resources().is_prepared) chunk_.reset();
    if (chunk_ && chunk_->timing) chunk_->timing->forget_gaps();
    order_.reset();
    split_ = asked_split_ == "times" ? Split::Times : Split::Tones;
    if (asked_split_ == "auto") split_ = cheapest_split(driver, chunking, time_blocks, tone_shard);
    const Range times = merges() ? Range{0, time_blocks.length} : context_.shard(time_blocks);
    const Range tones = split_ == Split::Tones ? tone_shard : Range{0, inputs_.freqs.size()};
    const Index passes = inputs_.signals() * (inputs_.moves ? inputs_.targets + 1 : 1);
    context_.begin_stage("tones", static_cast<double>(times.size()) * static_cast<double>(passes));

    if (context_.checkpoint() != nullptr && !has_even_runs())
      context_.pace("signal").blocks =
          ceil_div(first_slice(driver, chunking, times, tones), time_blocks.block_length);

    auto& reach = context_.state<double>("reach");
    reach.resize(1);
    auto& usage = context_.total<Usage>("usage");
    driver.usage = usage;
    const auto step = [&](Range slice) {
      order_by_value(slice, chunking);
      in_rounds(context_, slice, chunking.times, [&](Range some) {
        for_pieces({0, inputs_.signals()}, chunking.signals,
                   [&](Range signals) { write_signals(driver, some, tones, signals); });
        if (chunk_ && chunk_->timing) reach[0] = std::max(reach[0], chunk_->timing->reach);
      });
      if (order_) write_in_given_order(slice, chunking);
      reach[0] = context_.team().max(reach[0]);
      usage = driver.usage;
    };
    sweep(context_, "signal", time_blocks, step, merges() ? Sharing::Together : Sharing::Sharded);
    reach_ = reach[0];
    if (inputs_.is_from_mask) write_tones(context_, inputs_);

    JobReport& job_report = context_.report();
    job_report.method = driver.methods();
    job_report.shard = split_ == Split::Tones ? tones : times;
    job_report.details = {{"split", kSplitNames[static_cast<int>(split_)]},
                          {"method", job_report.method}};
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    return {{inputs_.times},
            {{"signal", inputs_.output_shape.size() - inputs_.times.shape().size()}}};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    const Index count = inputs_.times.size();
    if (count * inputs_.signals() == 0 || inputs_.freqs.size() > kMostCheckedTones) return;
    const Index time = sample.pick(count);
    const Index signal = sample.pick(inputs_.realisations * inputs_.targets);
    const Index target = signal % inputs_.targets;
    std::optional<double> delay;
    if (inputs_.delays)
      delay = inputs_.delays->value(inputs_.moves ? target * inputs_.times.rows() +
                                                        time / inputs_.times.row_length()
                                                  : target);
    const ToneSample all{context_, inputs_, {0, inputs_.freqs.size()}, signal / inputs_.targets};
    expect_close("the signal", time, outputs.read("signal").value(signal * count + time),
                 all.sum(inputs_.times.value(time), delay),
                 allowance(all, reach_, delay.has_value()));
  }

  /// With too many tones for the plain sum, the backend sums some of them at some times again.
  void check_shard(Sample& sample) override {
    if (inputs_.times.size() * inputs_.signals() == 0 || inputs_.freqs.size() <= kMostCheckedTones)
      return;
    const Chunking chunking(context_, inputs_, run_length_);
    // A method that was asked for may need whole runs of times.
    const Index most = std::min(chunking.times, 4 * kKiB);
    const bool has_runs = run_length_ > 0 && run_length_ <= most;
    SumDriver driver(context_, inputs_, chunking, *engine_, tolerance_,
                     has_runs ? method_ : std::nullopt);
    const Range tones = sample.pick({0, inputs_.freqs.size()}, 16 * kKiB);
    Timing& timing = load_times(
        sample.pick({0, inputs_.times.size()}, has_runs ? most / run_length_ * run_length_ : most));
    engine_->begin(timing.times, 1);
    driver.add(timing, tones, {0, 1});
    const auto delay =
        inputs_.delays && !inputs_.moves ? std::optional(inputs_.delays->value(0)) : std::nullopt;
    const ToneSample some{context_, inputs_, tones, 0};
    expect_close("a sum of tones", tones.begin, engine_->finish(false).front(),
                 some.sum(timing.times[0], delay),
                 allowance(some, timing.reach, delay.has_value()));
  }

  [[nodiscard]] double tolerance() const override {
    double most = 0;
    for (Index b = 0; b < inputs_.realisations; ++b)
      most = std::max(most, allowance({context_, inputs_, {0, inputs_.freqs.size()}, b}, reach_,
                                      inputs_.delays.has_value()));
    return most;
  }

 private:
  /// A checkpoint of release 0.1.0 has no note of its tones, and goes on with that release's.
  void keep_tones_of_checkpoint() {
    if (!inputs_.is_gaussian) return;
    if (!context_.choice("gaussian", context_.state<double>("reach").empty()))
      inputs_.take_log_spaced(10'000);
    context_.report().inputs = inputs_.describe();
  }

  /// Between two results that are each within the bound.
  [[nodiscard]] double allowance(const ToneSample& sample, double reach, bool has_echo) const {
    if (!has_echo) return 2 * sample.bound(reach, tolerance_);
    if (!longest_delay_) {
      longest_delay_ = 0;
      for (const double delay : inputs_.delays->to_vector<double>())
        longest_delay_ = std::max(*longest_delay_, std::abs(delay));
    }
    return 4 * sample.bound(reach + *longest_delay_, tolerance_);
  }

  struct Chunk {
    Range range;
    std::vector<double> scratch{};
    std::optional<Timing> timing{};
  };

  Timing& load_times(Range range) {
    if (chunk_ && chunk_->timing && chunk_->range == range) return *chunk_->timing;
    chunk_.reset();
    chunk_ = std::make_unique<Chunk>(range);
    const auto times =
        order_ ? order_->times(range) : inputs_.times.elements(range, chunk_->scratch);
    Timing timing(context_, times, run_length_);
    if (!std::isfinite(timing.reach)) inputs_.times.require_finite(range.begin, times);
    return chunk_->timing.emplace(std::move(timing));
  }

  /// The length of the runs may be only a guess from the times' shape.
  [[nodiscard]] bool has_even_runs() const {
    if (run_length_ == 0 || inputs_.times.size() == 0) return false;
    const auto start = inputs_.times.values({0, std::min(run_length_, kKiB)});
    const Timing timing(context_, start, 0);
    return timing.run_residual <= 0.1 * std::abs(timing.step);
  }

  /// Whether each piece of these times would pay for much of the whole record's grid.
  [[nodiscard]] bool are_unsorted(Range times, Index piece) const {
    return inputs_.signals() > 0 && pieces_overlap(inputs_.times, times, piece);
  }

  /// Every slice of unsorted times pays for the whole record's grid, so those start long.
  Index first_slice(SumDriver& driver, const Chunking& chunking, Range times, Range tones) {
    Index length = 1;
    if (times.size() > 4 * kKiB && are_unsorted(times, kKiB)) {
      Timing like = load_times({times.begin, std::min(times.begin + chunking.times, times.end)});
      const auto seconds = [&](Index count) {
        like.count = round_up(count, like.run_length = std::min(like.run_length, count));
        return driver.cost(like, tones) *
               static_cast<double>(ceil_div(inputs_.signals(), chunking.signals));
      };
      for (length = times.size(); length > 1 && seconds(length) > kLongSliceSeconds;) length /= 2;
    }
    return static_cast<Index>(context_.team().min(static_cast<double>(length)));
  }

  void order_by_value(Range slice, const Chunking& chunking) {
    if (inputs_.moves || has_even_runs() ||
        context_.team().max(are_unsorted(slice, chunking.times) ? 1 : 0) == 0)
      return;
    chunk_.reset();
    order_.emplace(context_, inputs_.times, slice, chunking.times,
                   writes() ? inputs_.signals() : 0);
  }

  void write_in_given_order(Range slice, const Chunking& chunking) {
    for (Index signal = 0; signal < inputs_.signals(); ++signal) {
      in_rounds(context_, slice, chunking.times, [&](Range some) {
        if (writes()) write_signal(signal, some, order_->restore(signal, some));
      });
    }
    chunk_.reset();
    order_.reset();
  }

  /// Each rank prices its first chunk of times with all the tones, and all the times with its own
  /// tones.
  Split cheapest_split(SumDriver& driver, const Chunking& chunking, const Blocks& time_blocks,
                       Range tone_shard) {
    Team& team = context_.team();
    if (team.size() == 1 || time_blocks.length == 0 || inputs_.signals() == 0) return Split::Tones;
    const Range own = context_.shard(time_blocks);
    const Range first = own.empty()
                            ? Range{0, std::min(time_blocks.length, chunking.times)}
                            : Range{own.begin, std::min(own.begin + chunking.times, own.end)};
    const Timing& timing = load_times(first);
    Timing all = timing;
    all.count = std::max<Index>(std::min(time_blocks.length, chunking.times) / all.run_length, 1) *
                all.run_length;
    if (time_blocks.length <= chunking.times) {
      all.least = team.min(timing.least);
      all.most = team.max(timing.most);
    }
    const auto ratio = [](Index a, Index b) {
      return static_cast<double>(a) / static_cast<double>(b);
    };
    const double merge = kMergeSeconds *
                         static_cast<double>(time_blocks.length * chunking.signals) *
                         std::log2(team.size());
    const double by_tones =
        team.max(driver.cost(all, tone_shard) * ratio(time_blocks.length, all.count)) + merge;
    const Range all_tones{0, inputs_.freqs.size()};
    const double by_times =
        team.max(driver.cost(timing, all_tones) * ratio(own.size(), first.size()));
    Timing stretch = all;
    stretch.most = all.least + (all.most - all.least) / team.size();
    stretch.count = ceil_div(all.count, team.size());
    stretch.run_residual = stretch.lattice_residual = INFINITY;
    const double by_stretches =
        team.max(driver.cost(stretch, all_tones) * ratio(time_blocks.length, all.count)) +
        2 * merge;
    // Uneven times would leave the stretches unbalanced, so they must promise a clear gain.
    if (context_.resources().gpu == nullptr && by_stretches < 0.9 * std::min(by_tones, by_times))
      return Split::Stretches;
    return by_tones < by_times ? Split::Tones : Split::Times;
  }

  /// Whether all ranks work on each chunk of times, and their sums are added.
  [[nodiscard]] bool merges() const { return split_ != Split::Times; }

  [[nodiscard]] bool writes() const { return !merges() || context_.is_root(); }

  std::span<double> sum_own_stretch(SumDriver& driver, const Timing& timing, Range tones,
                                    Range signals) {
    Team& team = context_.team();
    const auto edge = [&](int rank) {
      return rank == team.size() ? INFINITY
                                 : timing.least + (timing.most - timing.least) / team.size() * rank;
    };
    const double low = edge(team.rank());
    const double high = edge(team.rank() + 1);
    const Buffer<double> times(timing.count);
    const Buffer<std::int32_t> places(timing.count);
    std::size_t count = 0;
    for (std::int32_t i = 0; i < timing.count; ++i) {
      times.data()[count] = timing.times[i];
      places.data()[count] = i;
      count += static_cast<std::size_t>(timing.times[i] >= low) &
               static_cast<std::size_t>(timing.times[i] < high);
    }
    engine_->begin({times.data(), count}, signals.size());
    if (count > 0) {
      Timing own(context_, {times.data(), count}, 0);
      driver.add(own, tones, signals);
    }
    context_.advance(static_cast<double>((timing.count - count) * signals.size()));
    const auto sums = engine_->finish(false);
    merged_.assign(timing.count * signals.size(), 0);
    for (Index signal = 0; signal < signals.size(); ++signal) {
      for (std::size_t i = 0; i < count; ++i)
        merged_[signal * timing.count + places.data()[i]] = sums[signal * count + i];
    }
    team.sum(merged_);
    return merged_;
  }

  std::span<double> sum(SumDriver& driver, Timing* timing, Range tones, Range signals) {
    if (split_ == Split::Stretches) return sum_own_stretch(driver, *timing, tones, signals);
    engine_->begin(timing != nullptr ? timing->times : std::span<const double>(), signals.size());
    if (timing != nullptr) driver.add(*timing, tones, signals);
    return engine_->finish(merges());
  }

  void write_signals(SumDriver& driver, Range times, Range tones, Range signals) {
    Timing* timing = times.empty() ? nullptr : &load_times(times);
    const auto direct = sum(driver, timing, tones, signals);
    if (!inputs_.moves) return write(direct, times, signals, 1, 0);

    // A delay that changes by row cannot be folded into the tones, so the echo is a second sum.
    const std::vector<double> sent(direct.begin(), direct.end());
    for (Index target = 0; target < inputs_.targets; ++target) {
      const auto delayed = delayed_times(timing, times, target);
      std::optional<Timing> echo_timing;
      if (timing != nullptr) echo_timing.emplace(context_, delayed, run_length_);
      const auto echo = sum(driver, echo_timing ? &*echo_timing : nullptr, tones, signals);
      std::transform(sent.begin(), sent.end(), echo.begin(), echo.begin(), std::minus());
      write(echo, times, signals, inputs_.targets, target);
    }
  }

  [[nodiscard]] std::vector<double> delayed_times(const Timing* timing, Range times,
                                                  Index target) const {
    std::vector<double> delayed(times.size());
    std::vector<double> scratch;
    const Index length = inputs_.times.row_length();
    for (Index at = times.begin; at < times.end;) {
      const Index element = target * inputs_.times.rows() + at / length;
      const auto delay = inputs_.delays->finite_elements({element, element + 1}, scratch);
      for (const Index end = std::min((at / length + 1) * length, times.end); at < end; ++at) {
        delayed[at - times.begin] = timing->times[at - times.begin] - delay[0];
      }
    }
    return delayed;
  }

  /// Signal s goes to place s × `stride` + `offset` on the output's leading axes.
  void write(std::span<const double> sums, Range times, Range signals, Index stride, Index offset) {
    if (!writes()) return;
    for (Index signal = signals.begin; signal < signals.end; ++signal) {
      const auto values = sums.subspan((signal - signals.begin) * times.size(), times.size());
      if (order_) {
        std::ranges::copy(values, order_->sums(signal, times).begin());
      } else {
        write_signal(signal * stride + offset, times, values);
      }
    }
  }

  void write_signal(Index place, Range times, std::span<const double> values) {
    const Index first = place * inputs_.times.size() + times.begin;
    merges() ? context_.write("signal", first, values)
             : write_together(context_, "signal", first, values);
  }

  Context& context_;
  Inputs inputs_;
  double tolerance_;
  std::string asked_split_;
  std::optional<Method> method_;
  std::unique_ptr<Engine> engine_;
  /// Only the checks need it.
  mutable std::optional<double> longest_delay_;

  Index run_length_ = 0;

  // Set afresh by each run.
  /// The largest size of a time; on the root.
  double reach_ = 0;
  Split split_ = Split::Tones;
  std::vector<double> merged_;
  std::unique_ptr<Chunk> chunk_;
  std::optional<ValueOrder> order_;
};

}  // namespace

JobSpec job_spec() {
  return {
      .name = "tones",
      .summary = "A sum of sinusoids, such as oscillator phase noise, at any times",
      .examples =
          {"shardrun tones --mask oscillator.csv --times t.npy --delays trips.npy --out noise",
           "mpirun -n 4 shardrun tones --freqs f.npy --amps m.npy --phases p.npy --times t.npy "
           "--out sum"},
      .options =
          {
              per_call(or_number(
                  {"freqs", Kind::Array, "ARRAY", "The tones' frequencies f in Hz, [F]"})),
              per_call(or_number({"amps", Kind::Array, "ARRAY",
                                  "The amplitudes M, where a tone is 2 M cos(2 pi f t + phase): "
                                  "[F], or [B, F] for B realisations"})),
              per_call(or_number({"phases", Kind::Array, "ARRAY",
                                  "The phases in radians, [F] or [B, F] (default: 0)"})),
              {.name = "times",
               .kind = Kind::Array,
               .value = "ARRAY",
               .help = "The sample times in seconds, in any shape and order, evenly spaced or not",
               .required = true,
               .takes_any_shape = true},
              per_call(or_number({"delays", Kind::Array, "ARRAY",
                                  "Compute signal(t) - signal(t - delay) for T delays in seconds: "
                                  "[T], or [T, R] if they differ among the R rows of --times"})),
              per_call({"mask", Kind::Array, "FILE",
                        "In place of --freqs, --amps and --phases: draw noise from a data sheet's "
                        "table, with rows of offset (Hz) and phase noise (dBc/Hz)"}),
              {.name = "count",
               .kind = Kind::Integer,
               .value = "F",
               .help = "With --mask: the number of tones, log-spaced (default: enough for the "
                       "noise to be Gaussian)",
               .least = 1,
               .most = Index{1} << 36,
               .is_per_call = true},
              per_call({"seed", Kind::Integer, "S",
                        "With --mask: the seed of the random phases (default: 0)"}),
              {"tol", Kind::Real, "E",
               "The error allowed in the sum of tones, relative to the sum of their amplitudes",
               "1e-8"},
              {"split", Kind::Choice, "auto|tones|times",
               "Whether the ranks divide the tones or the times among them", "auto"},
              {"method", Kind::Choice, "auto|direct|lattice|rows|scattered",
               "The algorithm: direct adds up cosines, and the others use FFTs; auto picks the "
               "fastest",
               "auto"},
          },
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<ToneJob>(context, arguments);
          },
      .outputs = {{"signal",
                   "The sum at each time, in the shape of --times; realisations and then delays "
                   "add leading axes"},
                  {"freqs", "With --mask: the tones' frequencies"},
                  {"amps", "With --mask: their amplitudes"},
                  {"phases", "With --mask: their phases"}}};
}

}  // namespace shardrun::tones
