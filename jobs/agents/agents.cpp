// Opinion dynamics: at each step, an agent moves to the weighted circular mean of those it is
// linked to.
//
// A weight is exp(−distance / (1 − confidence)). Links are drawn afresh at each step by a
// counter-based generator, from the seed, the step and the two agents. So they are never stored,
// and any rank draws the same ones. One call of the generator gives one binary digit of 128 links'
// draws.
//
// Every rank holds all the angles, with their sines and cosines, and works out the new angles of
// its shard of the updating agents. The ranks then exchange those, so that all start the next step
// alike. A checkpoint holds the step, the angles before it, and the new ones so far.
#include "registry.hpp"

#include <algorithm>
#include <complex>
#include <numeric>

#include "agents/inputs.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::agents {
namespace {

constexpr Index kMostSteps = Index{1} << 32;

class Agents final : public Job {
 public:
  Agents(Context& context, const Arguments& arguments)
      : context_(context),
        given_(arguments.get<Array>("theta")),
        inputs_(context, arguments),
        count_(std::ssize(inputs_.theta)),
        padded_(round_up(count_, kGroup)),
        steps_(arguments.get<Index>("steps")),
        first_step_(arguments.get<Index>("first-step")),
        keeps_history_(arguments.flag("history")),
        is_circular_(arguments.get<std::string>("distance") == "circular"),
        blocks_{std::ssize(inputs_.updaters), 8},
        forms_(3 * padded_) {
    const double probability = arguments.get<double>("probability");
    if (probability < 0 || probability > 1)
      refuse("--probability must be from 0 to 1, not {}", probability);
    if (first_step_ + steps_ > kMostSteps)
      refuse("--first-step and --steps may add up to 2^32 at most");
    network_ = {static_cast<std::uint64_t>(arguments.get<Index>("seed")),
                0,
                probability < 1 ? static_cast<std::uint64_t>(probability * 0x1p64) : 0,
                probability == 1,
                count_,
                inputs_.always.data()};
    context.report().method = "all pairs";
    context.report().inputs = {
        fmt::format("agents: {}, of which {} update", count_, blocks_.length)};
    engine_ =
        make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_agents_cuda_engine), context);
  }

  void run() override {
    context_.declare("theta", kDType<double>, {count_});
    context_.declare("order", kDType<double>, {steps_ + 1});
    if (keeps_history_) context_.declare("history", kDType<double>, {steps_ + 1, count_});
    context_.begin_stage("agents", blocks_, steps_);

    const auto update = [&](Range slice, std::vector<double>& next) {
      engine_->update(inputs_.updaters, slice, next);
    };
    const auto take_step = [&](Index step, std::vector<double>& theta) {
      const Population population = survey(theta);
      record(step, theta, population);
      network_.step = static_cast<std::uint32_t>(first_step_ + step);
      if (step + 1 == steps_ && context_.is_root()) before_last_ = theta;
      engine_->begin_step(network_, population);
      if (blocks_.length > 0)
        theta = map_in_memory(context_, {"updates", "next"}, blocks_, theta, update);
      return true;
    };
    const auto theta = iterate(context_, {"step", "theta"}, steps_, inputs_.theta, take_step);
    record(steps_, theta, survey(theta));
    if (context_.is_root()) context_.write<double>("theta", 0, theta);
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    return {{given_}, {{"theta", 0}, {"history", 1}}};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (steps_ == 0 || blocks_.length == 0) return;
    const auto [agent, confidence] = inputs_.updaters[sample.pick(blocks_.length)];
    const auto& theta = before_last_;
    std::vector<std::pair<double, double>> linked;
    double nearest = INFINITY;
    double widest = kTurn;
    for (Index first = 0; first < count_; first += kGroup) {
      const Words links = network_.links(agent, first / kGroup);
      for (Index j = 0; j < kGroup; ++j) {
        if ((links.w[j / 32] >> j % 32 & 1U) == 0) continue;
        const double gap = theta[first + j] - theta[agent];
        linked.emplace_back(std::abs(is_circular_ ? std::remainder(gap, kTurn) : gap),
                            theta[first + j]);
        nearest = std::min(nearest, linked.back().first);
        widest = std::max({widest, std::abs(theta[agent]), std::abs(theta[first + j])});
      }
    }
    std::complex<double> sum;
    double weights = 0;
    for (const auto& [distance, angle] : linked) {
      const double weight = std::exp2((nearest - distance) * sharpness(confidence));
      sum += std::polar(weight, angle);
      weights += weight;
    }
    const double found = outputs.read("theta").value(agent);
    if (linked.empty()) return expect_close("an angle", agent, found, theta[agent]);
    const double wanted = found + std::remainder(std::arg(sum) - found, kTurn);
    expect_close("an angle", agent, found, wanted,
                 8 * (1e-11 + 0x1p-50 * widest / (1 - confidence)) * weights / std::abs(sum));
  }

 private:
  Population survey(const std::vector<double>& theta) {
    double* angles = forms_.data();
    context_.parallel({0, count_}, 2 * kKiB, context_.resources().threads,
                      [&](Range some, int /*worker*/) {
                        for (Index i = some.begin; i < some.end; ++i) {
                          angles[i] = is_circular_ ? std::remainder(theta[i], kTurn) : theta[i];
                          angles[padded_ + i] = std::sin(theta[i]);
                          angles[2 * padded_ + i] = std::cos(theta[i]);
                        }
                      });
    if (count_ == 0) return {};
    std::fill(angles + count_, angles + padded_, angles[0]);
    const auto [low, high] = std::minmax_element(angles, angles + count_);
    return {angles, angles + padded_, angles + 2 * padded_, is_circular_, *high - *low};
  }

  void record(Index step, const std::vector<double>& theta, const Population& population) {
    if (!context_.is_root()) return;
    const auto mean = [&](const double* values) {
      return static_cast<double>(std::accumulate(values, values + count_, 0.0L) /
                                 static_cast<long double>(count_));
    };
    const double order =
        std::min(std::hypot(mean(population.sines), mean(population.cosines)), 1.0);
    context_.write<double>("order", step, {&order, 1});
    if (keeps_history_) context_.write<double>("history", step * count_, theta);
  }

  Context& context_;
  Array given_;
  Inputs inputs_;
  Index count_;
  Index padded_;
  Index steps_;
  Index first_step_;
  bool keeps_history_;
  bool is_circular_;
  Blocks blocks_;
  /// The arrays of a Population.
  Buffer<double> forms_;
  Network network_{};
  /// On the root, the angles before the last step.
  std::vector<double> before_last_;
  std::unique_ptr<Engine> engine_;
};

NamedArrays make_inputs(const Arguments& arguments) {
  const Shape shape{arguments.get<Index>("agents")};
  const auto draw = [seed = arguments.get<Index>("seed")](std::uint32_t stream, Index i) {
    return Random(seed, stream, i).uniform();
  };
  return {{"theta",
           formula_array<double>("", shape, [=](Index i) { return kTurn * (draw(0, i) - 0.5); })},
          {"confidence", formula_array<double>("", shape, [=](Index i) { return draw(1, i); })},
          {"always",
           formula_array<std::uint8_t>("", shape, [=](Index i) { return draw(2, i) < 0.01; })}};
}

}  // namespace

JobSpec job_spec() {
  return {
      .name = "agents",
      .summary =
          "Opinion dynamics: each agent takes a weighted circular mean of a random set of others",
      .examples = {"mpirun -n 2 shardrun agents --theta theta.npy --confidence c.npy --steps 100 "
                   "--out run"},
      .options =
          {
              required_array("theta", "Each agent's opinion, as an angle in radians, [N]"),
              or_number(required_array("confidence",
                                       "Each agent's confidence C, at most 1: [N] or one number; "
                                       "it weights another's opinion by exp(-distance / (1 - C))")),
              {"always", Kind::Array, "ARRAY",
               "1 for each agent that everyone is always linked to, and 0 for the others, [N]"},
              {"update", Kind::Array, "ARRAY",
               "The indices of the agents whose opinions may change; it needs --index-base "
               "(default: all)"},
              {"index-base", Kind::Choice, "0|1",
               "Whether the indices in --update count from 0 or 1"},
              {"probability", Kind::Real, "P",
               "The probability of each link; links are drawn afresh at each step", "0.5"},
              count_option("steps", "The number of steps", "1", 0, kMostSteps),
              count_option("first-step",
                           "To continue an earlier run with the same random sequence: the steps "
                           "that it took",
                           "0", 0, kMostSteps),
              {"seed", Kind::Integer, "S", "The seed of the random links", "0"},
              {"distance", Kind::Choice, "absolute|circular",
               "The distance between two angles: their absolute difference, or the shorter way "
               "round the circle",
               "absolute"},
              {"history", Kind::Flag, "", "Also write the angles after every step"},
          },
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<Agents>(context, arguments);
          },
      .outputs = {{"theta", "The angles after the last step, [N]"},
                  {"order", "The order parameter at the start and after each step"},
                  {"history", "With --history: the angles at the start and after each step"}}};
}

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate agents",
       .summary = "Write agents with random angles and confidences, 1% of them always linked",
       .examples = {"shardrun generate agents --agents 20000 --out crowd"},
       .options = {count_option("agents", "Agents", "20000", 0, kMostSteps)},
       .follow_up = {"--theta", "@theta", "--confidence", "@confidence", "--always", "@always",
                     "--steps", "5"}},
      make_inputs);
}

}  // namespace shardrun::agents
