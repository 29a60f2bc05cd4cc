// Angular power spectra of every pair of windows, in the Limber approximation.
//
// C(ℓ) for windows i and j is the integral over distance of Wᵢ·Wⱼ·P(k, χ) / r², at k = (ℓ + ½) / r.
// It is taken by Simpson's rule on the given nodes, with log P read from a cubic spline in log k at
// each node. The weighted powers are the same for all pairs, so the integrals are one matrix
// product: multipoles × nodes times nodes × pairs. Terms beyond the table of k are estimated apart
// (see outside.hpp).
//
// The work is runs of multipoles, for one cosmology after another. Those are independent, so each
// rank integrates and writes its own.
#include "registry.hpp"

#include "limber/outside.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::limber {
namespace {

/// Its indices are runs of `grain` multipoles, for one cosmology after another.
class Limber final : public Job {
 public:
  Limber(Context& context, const Arguments& arguments) : context_(context), problem_(arguments) {
    context.report().method = "simpson";
    most_kept_bytes_ = std::min(context.resources().memory / 16, 64 * kMiB);
    if (context.resources().is_prepared) {
      context.keep_memory(most_kept_bytes_);
      return;
    }
    take(arguments);
    context.report().inputs = {
        fmt::format("cosmologies: {}, with {} windows, {} nodes, {} wavenumbers and {} multipoles",
                    problem_.batch.value_or(1), problem_.bins, problem_.nodes,
                    problem_.wavenumbers(), problem_.ells())};
  }

  void take(const Arguments& arguments) override {
    problem_.take_cosmologies(arguments);
    const std::array sizes{problem_.nodes, problem_.bins, problem_.cosmology_bytes(),
                           problem_.power.array.size(), problem_.batch.value_or(1)};
    if (!engine_ || sizes != engine_sizes_) {
      engine_.reset();
      engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_limber_cuda_engine),
                            context_, problem_);
      engine_sizes_ = sizes;
    }
    runs_ = std::max<Index>(ceil_div(problem_.ells(), engine_->grain()), 1);
    blocks_ = {problem_.batch.value_or(1) * runs_, 1};
    const Range shard = context_.shard(blocks_);
    context_.report().shard = {row_of(shard.begin), row_of(shard.end)};
  }

  void release() noexcept override {
    problem_.chi = problem_.transverse = problem_.windows = problem_.power = {};
    problem_.power_chi = problem_.noise = std::nullopt;
    if (engine_ && engine_->bytes() + kBytes<double> * std::ssize(cl_) <= most_kept_bytes_) return;
    engine_.reset();
    cl_ = std::vector<double>();
  }

  void run() override {
    const Index square = problem_.bins * problem_.bins;
    Shape shape{problem_.ells(), problem_.bins, problem_.bins};
    if (problem_.batch) shape.insert(shape.begin(), *problem_.batch);
    context_.declare("cl", kDType<double>, shape);
    context_.begin_stage("limber", static_cast<double>(context_.report().shard.size()));
    auto& outside = context_.total<Index>("outside");
    const Index window = context_.window_length(blocks_, 8 * engine_->grain() * square);
    map_windows(context_, "multipoles", blocks_, window, [&](Range own) {
      cl_.resize((row_of(own.end) - row_of(own.begin)) * square);
      std::atomic<Index> count = 0;
      engine_->integrate(tasks_of(own), [&](const Task& task, const Cosmology& cosmology,
                                            auto pairs) {
        const Index row = task.cosmology * problem_.ells() + task.ells.begin - row_of(own.begin);
        count += settle_outside(problem_, task, cosmology, pairs);
        store(task, cosmology, pairs, cl_.data() + row * square);
      });
      write_together<double>(context_, "cl", row_of(own.begin) * square, cl_);
      outside += fold_count(context_, count.load());
    });
    const auto terms = static_cast<double>(row_of(blocks_.length) * problem_.nodes);
    context_.report().details["terms_outside"] = outside;
    context_.report().notes = {fmt::format(
        "{:.3g}% of the (multipole, node) grid fell outside the wavenumbers, where P is {}",
        outside > 0 ? 100 * static_cast<double>(outside) / terms : 0,
        problem_.outside == Outside::Extrapolate ? "a power law" : "0")};
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    if (!problem_.batch) return {};
    RowOutputs by_row{{}, {{"cl", 0}}};
    for (const Input& input :
         {problem_.power, problem_.windows, problem_.chi, problem_.transverse,
          problem_.noise.value_or(Input()), problem_.power_chi.value_or(Input())}) {
      if (input.array.size() == *problem_.batch * input.length)
        by_row.inputs.push_back(input.array);
    }
    return by_row;
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (row_of(blocks_.length) == 0) return;
    const Index row = sample.pick(row_of(blocks_.length));
    const Index i = sample.pick(problem_.bins);
    const Index j = sample.pick(i + 1);
    const Cosmology cosmology(problem_, row / problem_.ells());
    const Spline spline{problem_.knots.data(), problem_.wavenumbers()};
    std::vector<double> logs(spline.count);
    std::vector<double> bends(spline.count);
    double sum = i == j && problem_.noise ? problem_.noise->values(row / problem_.ells())[i] : 0;
    double size = std::abs(sum);
    for (Index z = 0; z < problem_.nodes; ++z) {
      const Node& node = cosmology.nodes()[z];
      const double k = problem_.orders[row % problem_.ells()] / node.r;
      const bool is_inside = problem_.table_span.holds(k) != 0;
      if (!is_inside && problem_.outside != Outside::Extrapolate) continue;
      cosmology.log_power({z, z + 1}, logs.data());
      spline.bend(logs.data(), bends.data(), 1);
      const Index piece = spline.piece_of(std::log(k));
      const double term =
          node.weight *
          (is_inside ? std::exp(spline.blend(piece, std::log(k)).of(&logs[piece], &bends[piece], 1))
                     : extended_power(problem_, logs, k)) *
          (cosmology.windows()[i * problem_.nodes + z] *
           cosmology.windows()[j * problem_.nodes + z]);
      sum += term;
      size += std::abs(term);
    }
    expect_close("cl", row, outputs.read("cl").value((row * problem_.bins + i) * problem_.bins + j),
                 sum, 1e-10 * size + 1e-300);
  }

 private:
  /// The row of [cosmology × multipole] at which an index starts.
  [[nodiscard]] Index row_of(Index index) const {
    return index / runs_ * problem_.ells() + index % runs_ * engine_->grain();
  }

  /// Long pieces, each within one cosmology, since each builds that cosmology's splines.
  [[nodiscard]] std::vector<Task> tasks_of(Range own) const {
    const Index most =
        std::min(engine_->most_ells() / engine_->grain(), ceil_div(own.size(), engine_->workers()));
    std::vector<Task> tasks;
    for (Index begin = own.begin, end = 0; begin < own.end; begin = end) {
      end = std::min({begin + most, round_up(begin + 1, runs_), own.end});
      const Index first = begin % runs_ * engine_->grain();
      tasks.push_back({begin / runs_, {first, first + row_of(end) - row_of(begin)}});
    }
    return tasks;
  }

  void store(const Task& task, const Cosmology& cosmology, std::span<const double> pairs,
             double* cl) {
    if (!std::ranges::all_of(pairs, [](double sum) { return std::isfinite(sum); }))
      refuse("an integral of cosmology {} overflows float64; use other units", task.cosmology);
    for (Index l = 0; l < task.ells.size(); ++l)
      cosmology.spread(&pairs[l * problem_.pairs()], cl + l * problem_.bins * problem_.bins);
    context_.advance(static_cast<double>(task.ells.size()));
  }

  Context& context_;
  Problem problem_;
  std::unique_ptr<Engine> engine_;
  std::array<Index, 5> engine_sizes_{};
  /// Between calls, the workspace is kept only if it is this small.
  Index most_kept_bytes_ = 0;
  /// The indices of one cosmology.
  Index runs_ = 1;
  Blocks blocks_;
  std::vector<double> cl_;
};

}  // namespace

JobSpec job_spec() {
  return {
      .name = "limber",
      .summary = "Angular power spectra of every pair of windows, in the Limber approximation",
      .examples =
          {"shardrun limber --chi chi.npy --windows w.npy --wavenumbers k.npy --power p.npy --ells "
           "l.npy"},
      .options =
          {
              per_call(required_array(
                  "chi",
                  "The comoving distances to integrate over, increasing and not negative, [Z]")),
              per_call({"transverse", Kind::Array, "ARRAY",
                        "The transverse comoving distances, for curved space, [Z] (default: chi)"}),
              per_call(required_array("windows", "The window functions, per unit chi, [W, Z]")),
              required_array(
                  "wavenumbers",
                  "The wavenumbers k of --power, increasing, in the inverse of chi's unit, [K]"),
              per_call(required_array(
                  "power",
                  "The power spectrum P at each chi and k, above 0, [Z, K]. For several "
                  "cosmologies, give a leading axis to any input but --wavenumbers and --ells")),
              per_call({"power-chi", Kind::Array, "ARRAY",
                        "If P is tabulated at other distances than chi: those, [Y]; --power is "
                        "then [Y, K]"}),
              or_number(required_array("ells", "The multipoles, [L]")),
              per_call(or_number(
                  {"noise", Kind::Array, "ARRAY",
                   "The noise to add to each window's auto-spectrum: [W] or one number"})),
              {.name = "outside",
               .kind = Kind::Choice,
               .value = "zero|extrapolate",
               .help = "Take P outside the tabulated k as zero, or as a power law (default: zero, "
                       "but stop if a power law would change the spectra)",
               .same_as_absent = "zero"},
          },
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<Limber>(context, arguments);
          },
      .outputs = {{"cl", "The spectra: [L, W, W], or [B, L, W, W] for B cosmologies"}}};
}

}  // namespace shardrun::limber
