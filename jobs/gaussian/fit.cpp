// Fits a mixture by expectation-maximisation.
//
// A step is one fold over the rows. The engine scores a window of them, and at once sums their
// moments about the current means, so a large offset cancels nothing. Every rank gets the totals,
// and estimates the same next model. If a mean has moved too far for its covariance to be accurate,
// the step's fold is repeated about the new mean.
#include "gaussian/fit.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "gaussian/estimate.hpp"
#include "gaussian/fit_check.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::gaussian {
namespace {

constexpr double kDefaultRegularize = 1e-6;
/// Each fold brings a centre some 15 digits nearer to its mean.
constexpr Index kMostFoldsInStep = 4;

/// The fold carries the sums in bundles, which share the cost of its bookkeeping.
constexpr Index kBundleSize = 32;
using Bundle = std::array<double, kBundleSize>;

FitPlan plan_for(const Context& context, const Problem& problem, Index steps, double regularize) {
  // Long enough that joining the blocks' sums costs little beside making them.
  constexpr Index kRows = 1024;
  const MomentLayout layout{problem.dims, problem.components, problem.models, problem.is_diagonal};
  const Index grain =
      context.resources().gpu != nullptr ? 1 : blocks_of(problem, false).block_length;
  const Blocks blocks{problem.data.rows(), round_up(kRows, grain)};

  // With a checkpoint, the root holds the subtrees of every rank's finished blocks.
  const auto subtrees_in = [](Index count) {
    return Index{2} * std::bit_width(static_cast<std::uint64_t>(count));
  };
  const Index ranks = context.resources().has_checkpoint ? context.team().size() : 1;
  const Index subtrees =
      std::min(blocks.count(), ranks * subtrees_in(ceil_div(blocks.count(), ranks)));
  const Index fold_bytes =
      4 * subtrees * ceil_div(layout.size(), kBundleSize) * kBytes<Subtree<Bundle>>;
  const Index dims = problem.dims;
  const Index component_bytes = kBytes<Component> + 80 * dims +
                                (problem.is_diagonal ? 0 : 16 * (Bands{dims}.size() + dims * dims));
  return {layout, blocks, regularize,
          problem.count() * component_bytes + 32 * steps * problem.models, fold_bytes};
}

class Fit final : public Job {
 public:
  Fit(Context& context, const Arguments& arguments, double regularize)
      : context_(context),
        given_(arguments),
        problem_(given_),
        spreads_name_(given_.is_diagonal ? "variances" : "covariances"),
        spreads_shape_(arguments.get<Array>(spreads_name_).shape()),
        steps_(arguments.get<Index>("fit")),
        plan_(plan_for(context, given_, steps_, regularize)) {
    if (given_.data.rows() == 0) refuse("{} has no rows, and --fit needs some", given_.data.name());
    context.report().method = given_.is_diagonal ? "diagonal EM" : "triangular EM";
    context.report().inputs = given_.describe();
    engine_ =
        make_engine(make_cpu_fit_engine, SHARDRUN_GPU_ENTRY(shardrun_gaussian_cuda_fit_engine),
                    context, problem_, components_, plan_);
  }

  void prepare() override {
    factorise(0);
    engine_->load_rows();
  }

  void run() override {
    const Index dims = given_.dims;
    const Parameters fitted = parameters();
    auto& centres = context_.state<double>("centres");
    auto& history = context_.state<double>("history");
    auto& folds = context_.state<Index>("folds in step");
    if (centres.empty()) {
      fitted.weights.resize(given_.count());
      fitted.means.resize(given_.count() * dims);
      fitted.spreads.resize(element_count(spreads_shape_));
      centres = given_.means.broadcast({given_.count(), dims}).to_vector<double>();
      folds = {0};
    }
    const auto done = [&] { return std::ssize(history) / given_.models; };
    iterate(context_, "fold", steps_ * kMostFoldsInStep, [&](Index /*number*/) {
      factorise(done());
      context_.begin_stage(fmt::format("step {} of {}", done() + 1, steps_), plan_.blocks);
      const std::vector<double> sums = sum_rows(centres);
      const Moments moments{plan_.layout, sums, centres, plan_.regularize};
      if (++folds[0] < kMostFoldsInStep && moments.recentre()) return true;
      moments.estimate(given_, fitted);
      for (Index model = 0; model < given_.models; ++model)
        history.push_back(sums[plan_.layout.logdensity(model)] / rows());
      centres = fitted.means;
      folds = {0};
      return done() < steps_;
    });
    // So that the outputs are a model that can be scored.
    factorise(steps_);
    write_outputs(history);
    note_lost_components();
  }

  void check_shard(Sample& sample) override {
    const Range block = sample.pick(context_.shard(plan_.blocks), plan_.blocks.block_length);
    if (block.empty()) return;
    const Range few{block.begin, std::min(block.begin + 4, block.end)};
    engine_->sum(few, parameters().means, [&](Range /*blocks*/, std::span<const double> sums) {
      check_moments(problem_, components_, plan_.layout, few, sums, sample);
    });
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    const auto expect = [&](const char* name, const Array& model) {
      const Index at = sample.pick(model.size());
      expect_close(name, at, outputs.read(name).value(at), model.value(at));
    };
    expect("weights", *problem_.weights);
    expect("means", problem_.means);
  }

 private:
  [[nodiscard]] double rows() const { return static_cast<double>(plan_.blocks.length); }

  [[nodiscard]] Parameters parameters() const {
    return {context_.state<double>("weights"), context_.state<double>("means"),
            context_.state<double>("spreads")};
  }

  /// Gives the engine the model as it is after `step` steps.
  void factorise(Index step) {
    if (factorised_ == step) return;
    factorised_.reset();
    components_.clear();
    problem_ = given_;
    if (step > 0) {
      const Parameters fitted = parameters();
      const auto array = [&](const char* name, const std::vector<double>& values) {
        return Array::of(fmt::format("the {} after step {}", name, step), {std::ssize(values)},
                         values);
      };
      problem_.is_fitted = true;
      problem_.weights = array("weights", fitted.weights);
      problem_.means = array("means", fitted.means);
      const Array spreads = array(spreads_name_, fitted.spreads);
      const Shape& shape = given_.spreads.shape();
      problem_.spreads = given_.is_tied || given_.is_spherical
                             ? spreads.broadcast(shape, given_.is_spherical ? given_.dims : 1)
                             : spreads.reshaped(shape);
    }
    components_ = make_components(context_, problem_);
    engine_->prepare();
    factorised_ = step;
  }

  /// Collective: the sums of all rows, on every rank.
  std::vector<double> sum_rows(std::span<const double> centres) {
    const Index lanes = ceil_div(plan_.layout.size(), kBundleSize);
    const auto evaluate = [&](Range slice, const auto& add) {
      Subtrees<Bundle> trees(lanes);
      engine_->sum(slice, centres, [&](Range blocks, std::span<const double> sums) {
        if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }))
          refuse_rows(plan_.blocks.indices(blocks));
        for_pieces({0, std::ssize(sums)}, kBundleSize, [&](Range some) {
          Subtree<Bundle>& tree = trees[some.begin / kBundleSize];
          tree = {some.begin / kBundleSize, blocks.begin, blocks.size(), {}};
          std::copy_n(&sums[some.begin], some.size(), tree.value.begin());
        });
        add(trees);
      });
    };
    const auto add_bundles = [](Bundle left, const Bundle& right) {
      for (Index i = 0; i < kBundleSize; ++i) left[i] += right[i];
      return left;
    };
    std::vector<double> sums;
    for (const Bundle& bundle :
         fold_subtrees<Bundle>(context_, "moments", plan_.blocks, lanes, evaluate, add_bundles))
      sums.insert(sums.end(), bundle.begin(), bundle.end());
    context_.team().broadcast(sums);
    return sums;
  }

  /// For rows whose sums are not finite.
  [[noreturn]] void refuse_rows(Range rows) const {
    const Index dims = given_.dims;
    std::vector<double> scratch;
    for_pieces({rows.begin * dims, rows.end * dims}, kKiB,
               [&](Range some) { given_.data.finite_elements(some, scratch); });
    refuse("{} lies so far from {} that the sums of --fit overflow; rescale both{}",
           given_.data.name(), problem_.means.name(),
           given_.is_single ? ", or use --precision double" : "");
  }

  void write_outputs(const std::vector<double>& history) {
    const auto write = [&](const char* name, const Shape& shape, std::span<const double> values) {
      context_.declare(name, kDType<double>, shape);
      if (context_.is_root()) context_.write(name, 0, values);
    };
    const auto for_each_model = [&](Shape shape) {
      if (given_.has_model_axis) shape.insert(shape.begin(), given_.models);
      return shape;
    };
    std::vector<double> by_model(history.size());
    for (Index i = 0; i < std::ssize(history); ++i)
      by_model[i % given_.models * steps_ + i / given_.models] = history[i];
    const Parameters fitted = parameters();
    write("weights", for_each_model({given_.components}), fitted.weights);
    write("means", for_each_model({given_.components, given_.dims}), fitted.means);
    write(spreads_name_, spreads_shape_, fitted.spreads);
    write("history", for_each_model({steps_}), by_model);
  }

  void note_lost_components() {
    const auto lost = std::ranges::count_if(
        parameters().weights, [&](double weight) { return weight * rows() < kLostMass; });
    const std::string note =
        fmt::format("components left without rows: {} of {}", lost, given_.count());
    auto& notes = context_.report().notes;
    if (lost > 0 && !std::ranges::contains(notes, note)) notes.push_back(note);
  }

  Context& context_;
  Problem given_;
  /// With the model that the engine has.
  Problem problem_;
  const char* spreads_name_;
  Shape spreads_shape_;
  Index steps_;
  FitPlan plan_;
  std::vector<Component> components_;
  /// The steps that led to `components_`.
  std::optional<Index> factorised_;
  std::unique_ptr<FitEngine> engine_;
};

}  // namespace

std::unique_ptr<Job> plan_fit(Context& context, const Arguments& arguments) {
  if (context.resources().is_prepared) refuse("a prepared model only scores; leave out --fit");
  if (arguments.has("scale")) refuse("--fit does not take --scale; rescale the data instead");
  if (arguments.flag("allow-singular"))
    refuse("--fit does not take --allow-singular; --regularize keeps its covariances regular");
  if (arguments.has("outputs") && arguments.get<std::string>("outputs") != kAllOutputs)
    refuse("--fit writes a model, and does not take --outputs; score that model in another run");
  const double regularize =
      arguments.has("regularize") ? arguments.get<double>("regularize") : kDefaultRegularize;
  if (!std::isfinite(regularize) || regularize < 0)
    refuse("--regularize needs a number of 0 or more, not {}", regularize);
  return std::make_unique<Fit>(context, arguments, regularize);
}

}  // namespace shardrun::gaussian
