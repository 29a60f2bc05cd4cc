// Log densities, posteriors and labels of many rows under a mixture of Gaussians.
//
// `prepare` factorises each covariance once, into a triangular whitening matrix. A row's
// Mahalanobis distance is then the squared length of its difference from the mean, times that
// matrix. The mean is subtracted first, because expanding the square would cancel under a large
// offset. For float32 data the product is taken in single precision with an estimate of its error,
// and doubtful pairs are redone in double. The posteriors follow from the log-likelihoods by
// log-sum-exp.
//
// Rows are independent, so each rank scores and writes its own, a window at a time. The few that
// overflow, or lie off a singular covariance's support, are worked out again by plain arithmetic.
#include "registry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "cholesky/factoriser.hpp"
#include "gaussian/engine.hpp"
#include "gaussian/fit.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::gaussian {
namespace {

/// Between calls, a model keeps the buffers for its outputs only if they are this small.
constexpr Index kKeptBufferBytes = 64 * kKiB;

std::set<std::string> names_in(const std::string& list) {
  std::set<std::string> names;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream >> std::ws, name, ',');) names.insert(name);
  return names;
}

template <class Out>
class Gaussian final : public Job {
 public:
  Gaussian(Context& context, Problem problem, const std::string& outputs)
      : context_(context),
        problem_(std::move(problem)),
        blocks_(blocks_of(problem_, context.resources().gpu != nullptr)) {
    choose_outputs(outputs);
    const Index dims = problem_.dims;
    const Index model =
        problem_.count() * (32 * dims + (problem_.is_diagonal ? 0 : 12 * Bands{dims}.size()));
    const bool factorises_on_cpu = !problem_.is_diagonal && context.resources().gpu == nullptr;
    problem_.least_memory =
        std::max({2 * model, 4 * row_bytes() * blocks_.block_length,
                  factorises_on_cpu ? cholesky::Sizes{1, dims, dims}.panel_bytes() : 0});
    context.keep_memory(kKeptBufferBytes + (context.resources().gpu == nullptr ? model : 0));
    JobReport& job_report = context.report();
    job_report.method = problem_.is_diagonal ? "diagonal" : "triangular";
    job_report.inputs = problem_.describe();
    make_engine_for_data();
  }

  void prepare() override {
    components_ = make_components(context_, problem_);
    prepare_engine();
    if (!context_.resources().is_prepared) load_rows();
    for (const Component& component : components_) ranks_.push_back(component.rank);
    if (*std::min_element(ranks_.begin(), ranks_.end()) < problem_.dims) {
      tests_support_ = !problem_.ignores_off_support;
      context_.report().notes.push_back(fmt::format(
          "some covariances are singular; the ranks are {}{}",
          fmt::join(std::span(ranks_).first(std::min<std::size_t>(ranks_.size(), 20)), ", "),
          ranks_.size() > 20 ? ", …" : ""));
    }
  }

  void take(const Arguments& arguments) override {
    choose_outputs(arguments.get<std::string>("outputs"));
    problem_.take_data(arguments.get<Array>("data"));
    blocks_ = blocks_of(problem_, context_.resources().gpu != nullptr);
    if (prepared_for_float_ != problem_.data.dtype().fits_float()) {
      prepared_for_float_.reset();
      make_engine_for_data();
      prepare_engine();
    }
    load_rows();
  }

  void release() noexcept override {
    if (engine_) engine_->release_rows();
    problem_.data = {};
    if (buffer_rows_ * row_bytes() > kKeptBufferBytes) free_buffers();
  }

  void run() override {
    // A checkpoint of release 0.1.0 does not record this choice. Its rows were scored without the
    // test of the support, and so the rest must be.
    if (tests_support_)
      tests_support_ = context_.choice("tests support", context_.finished("rows").empty());
    const Index count = problem_.components;
    const Results<Out> out{loglik_.data(), posterior_.data(), logdensity_.data(), label_.data()};
    const auto for_outputs = [&](const auto& visit) {
      if (wanted_.contains("loglik")) visit("loglik", out.loglik, Shape{count});
      if (out.posterior != nullptr) visit("posterior", out.posterior, Shape{count});
      if (out.logdensity != nullptr) visit("logdensity", out.logdensity, Shape{});
      if (wanted_.contains("label")) visit("label", out.label, Shape{});
    };
    for_outputs([&]<class T>(const char* name, const T* /*values*/, const Shape& row) {
      context_.declare(name, kDType<T>, shape_of(problem_.leading, row));
    });
    if (problem_.allows_singular) {
      context_.declare("ranks", kDType<Index>, shape_of({}, {count}));
      if (context_.is_root()) context_.write<Index>("ranks", 0, ranks_);
    }
    context_.begin_stage("gaussian", blocks_);
    map_windows(context_, "rows", blocks_, window_, [&](Range own) {
      static_cast<Engine<Out>&>(*engine_).score(own, out);
      context_.parallel({0, problem_.models * own.size()}, 4 * kKiB, context_.resources().threads,
                        [&](Range some, int /*worker*/) {
                          for (Index i = some.begin; i < some.end; ++i) {
                            if (out.label[i] == kUnsettled || tests_support_)
                              settle(i / own.size(), own.begin + i % own.size(),
                                     out.from(i, count));
                          }
                        });
      for_outputs([&]<class T>(const char* name, const T* values, const Shape& row) {
        const Index width = element_count(row);
        for (Index model = 0; model < problem_.models; ++model) {
          write_together<T>(
              context_, name, (model * blocks_.length + own.begin) * width,
              {values + model * own.size() * width, static_cast<std::size_t>(own.size() * width)});
        }
      });
    });
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    const std::size_t axis = problem_.has_model_axis ? 1 : 0;
    if (problem_.leading.empty()) return {};
    return {{problem_.data},
            {{"loglik", axis}, {"posterior", axis}, {"logdensity", axis}, {"label", axis}}};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (blocks_.length == 0) return;
    const Index count = problem_.components;
    const Index row = sample.pick(blocks_.length);
    const Index model = sample.pick(problem_.models);
    const Index k = sample.pick(count);
    std::vector<double> loglik(count);
    std::vector<double> posterior(count);
    double logdensity = 0;
    Index label = 0;
    score_plainly<double>(model, row, {loglik.data(), posterior.data(), &logdensity, &label});
    if (label < 0) {
      if (wanted_.contains("label"))
        expect_close("label", row, outputs.read("label").value(model * blocks_.length + row), -1);
      return;
    }
    const auto slack = [&](Index of) {
      return loglik_slack(problem_, components_[model * count + of], loglik[of]);
    };
    const Index at = model * blocks_.length + row;
    const auto expect = [&](const char* name, Index element, double wanted, double tolerance) {
      if (wanted_.contains(name))
        expect_close(name, row, outputs.read(name).value(element), static_cast<Out>(wanted),
                     tolerance);
    };
    expect("loglik", at * count + k, loglik[k], slack(k));
    expect("posterior", at * count + k, posterior[k], 2 * slack(label));
    expect("logdensity", at, logdensity, 2 * slack(label));
    if (posterior[label] > 0.5 + 2 * slack(label))
      expect("label", at, static_cast<double>(label), 0);
  }

 private:
  [[nodiscard]] Index row_bytes() const { return problem_.output_bytes(kBytes<Out>); }

  void choose_outputs(const std::string& list) {
    if (list == list_ && !list.empty()) return;
    auto names = names_in(list);
    if (names.empty() || !std::ranges::includes(names_in(kAllOutputs), names))
      refuse("--outputs needs some of {}, not '{}'", kAllOutputs, list);
    wanted_ = std::move(names);
    list_ = list;
    free_buffers();
  }

  void free_buffers() noexcept {
    loglik_ = posterior_ = logdensity_ = {};
    label_ = {};
    buffer_rows_ = 0;
  }

  void make_engine_for_data() {
    engine_.reset();
    engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_gaussian_cuda_engine),
                          context_, problem_, components_);
  }

  void prepare_engine() {
    engine_->prepare();
    prepared_for_float_ = problem_.data.dtype().fits_float();
  }

  void load_rows() {
    engine_->load_rows();
    window_ = context_.window_length(blocks_, row_bytes());
    const Index rows = problem_.models * window_;
    if (rows <= buffer_rows_) return;
    if (wanted_.contains("loglik") || problem_.allows_singular)
      loglik_ = Buffer<Out>(rows * problem_.components);
    if (wanted_.contains("posterior")) posterior_ = Buffer<Out>(rows * problem_.components);
    if (wanted_.contains("logdensity")) logdensity_ = Buffer<Out>(rows);
    label_ = Buffer<Index>(rows);
    buffer_rows_ = rows;
  }

  [[nodiscard]] Shape shape_of(Shape leading, const Shape& row) const {
    if (problem_.has_model_axis) leading.insert(leading.begin(), problem_.models);
    leading.insert(leading.end(), row.begin(), row.end());
    return leading;
  }

  /// Mends the engine's outputs for a row that overflowed, or lies off a support.
  void settle(Index model, Index row, const Results<Out>& out) const {
    const auto is_finite = [](Out loglik) { return std::isfinite(loglik); };
    if (*out.label == kUnsettled ||
        !std::all_of(out.loglik, out.loglik + problem_.components, is_finite))
      return score_plainly(model, row, out);
    std::vector<long double> logliks(out.loglik, out.loglik + problem_.components);
    mix_on_support(model, point_at(row), logliks, out, true);
  }

  [[nodiscard]] std::vector<double> point_at(Index row) const {
    return problem_.data.finite_values({row * problem_.dims, (row + 1) * problem_.dims});
  }

  /// `is_mixed` says that `out` already holds the mixture of these `logliks`.
  template <class T>
  void mix_on_support(Index model, const std::vector<double>& point,
                      std::vector<long double>& logliks, const Results<T>& out,
                      bool is_mixed) const {
    const Component* components = &components_[model * problem_.components];
    Index best = -1;
    const auto score = [&](Index k) {
      return k < 0 ? -INFINITY : logliks[k] + components[k].log_weight;
    };
    for (Index k = 0; k < problem_.components; ++k) {
      if (tests_support_ && is_off_support(problem_, components[k], point)) {
        logliks[k] = -INFINITY;
        is_mixed = false;
      }
      if (score(k) > score(best)) best = k;
    }
    if (is_mixed) return;
    mix(
        problem_.components, [&](Index k) { return logliks[k]; },
        [&](Index k) { return components[k].log_weight; }, out);
    *out.label = best;
    if (best < 0 && out.logdensity != nullptr) *out.logdensity = -INFINITY;
  }

  /// It refuses a row that is not finite, and copes with distances past float64.
  template <class T>
  void score_plainly(Index model, Index row, const Results<T>& out) const {
    const auto point = point_at(row);
    const Component* components = &components_[model * problem_.components];
    std::vector<long double> logliks(problem_.components);
    for (Index k = 0; k < problem_.components; ++k) {
      logliks[k] = components[k].peak - plain_distance(components[k], point) / 2;
      if (!std::isfinite(logliks[k]))
        refuse("--scale is too large for the covariances of {}; lower it", problem_.spreads.name());
    }
    mix_on_support(model, point, logliks, out, false);
  }

  Context& context_;
  Problem problem_;
  std::string list_;
  std::set<std::string> wanted_;
  Blocks blocks_;
  Index window_ = 0;
  std::vector<Component> components_;
  std::vector<Index> ranks_;
  bool tests_support_ = false;
  std::unique_ptr<AnyEngine> engine_;
  /// Whether the engine reads float32; unknown until it is prepared.
  std::optional<bool> prepared_for_float_;
  Index buffer_rows_ = 0;
  Buffer<Out> loglik_;
  Buffer<Out> posterior_;
  Buffer<Out> logdensity_;
  Buffer<Index> label_;
};

}  // namespace

Blocks blocks_of(const Problem& problem, bool on_device) {
  constexpr Index kGrain = 64;  // The longest strip.
  const Index rows = problem.data.rows();
  const Index bytes = 8 * (problem.dims + problem.count());
  const Index length = on_device ? std::min(16 * kMiB / bytes, rows / 256)
                                 : std::min<Index>(128 * kKiB / bytes, 512);
  return {rows, std::max(length / kGrain * kGrain, kGrain)};
}

JobSpec job_spec() {
  return {
      .name = "gaussian",
      .summary = "Densities and posteriors of many points under a Gaussian mixture, or an EM fit",
      .examples = {"mpirun -n 2 shardrun gaussian --data x.npy --means m.npy --covariances c.npy "
                   "--out scored",
                   "shardrun gaussian --data x.npy --means m.npy --covariances c.npy --fit 20 "
                   "--out fitted"},
      .options =
          {
              per_call(read_on_gpu(required_array(
                  "data", "The points, [N, D]; further leading axes are kept in the outputs"))),
              required_array("means", "The means of the K components, [K, D]"),
              {"covariances", Kind::Array, "ARRAY",
               "Their covariances: [K, D, D], one [D, D] for all, or [T, K, D, D] to score T "
               "models at once"},
              {"variances", Kind::Array, "ARRAY",
               "In place of --covariances: diagonal ones, [K, D] or [T, K, D], or spherical ones, "
               "[K]"},
              {"weights", Kind::Array, "ARRAY", "The components' weights, [K] (default: equal)"},
              per_call({"outputs", Kind::Text, "LIST", "The outputs to compute", kAllOutputs}),
              {"precision", Kind::Choice, "single|double",
               "The precision of the outputs (default: single if the data is float32 or narrower)"},
              {.name = "scale",
               .kind = Kind::Array,
               .value = "S",
               .help = "A number or [D]: use (x - mean) * S in place of x - mean",
               .takes_number = true},
              {"allow-singular", Kind::Flag, "",
               "Take a singular covariance's pseudo-inverse in place of refusing it, and write the "
               "output ranks"},
              {.name = "off-support",
               .kind = Kind::Choice,
               .value = "exclude|ignore",
               .help = "For a point outside the subspace that a singular covariance spans: exclude "
                       "gives a log density of -inf, and ignore projects it onto the subspace "
                       "(default: exclude)",
               .same_as_absent = "exclude"},
              {.name = "fit",
               .kind = Kind::Integer,
               .value = "STEPS",
               .help = "Fit the mixture to the data by this many steps of "
                       "expectation-maximisation, from the given model",
               .least = 1,
               .most = 1'000'000},
              {"regularize", Kind::Real, "R", "What --fit adds to each variance (default: 1e-6)"},
          },
      .plan = [](Context& context, const Arguments& arguments) -> std::unique_ptr<Job> {
        if (arguments.has("fit")) return plan_fit(context, arguments);
        if (arguments.has("regularize")) refuse("--regularize goes with --fit");
        const Problem problem(arguments);
        const std::string outputs =
            arguments.has("outputs") ? arguments.get<std::string>("outputs") : kAllOutputs;
        if (problem.is_single) return std::make_unique<Gaussian<float>>(context, problem, outputs);
        return std::make_unique<Gaussian<double>>(context, problem, outputs);
      },
      .outputs = {
          {"loglik", "Each component's log density, without its weight, [N, K]"},
          {"posterior", "Each component's probability, given the point, [N, K]"},
          {"logdensity", "The mixture's log density, [N]"},
          {"label", "The likeliest component, [N]"},
          {"ranks", "With --allow-singular: the covariances' ranks, [K]"},
          {"weights", "With --fit: the fitted weights, [K]"},
          {"means", "With --fit: the fitted means, [K, D]"},
          {"covariances", "With --fit: the fitted covariances, in the shape that was given"},
          {"variances", "With --fit: the fitted variances, in the shape that was given"},
          {"history", "With --fit: the mean log density before each step, [STEPS]"}}};
}

}  // namespace shardrun::gaussian
