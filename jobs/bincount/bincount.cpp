// A histogram of whole numbers, which counts them or adds up their weights.
//
// Counts are integers, so the order of adding cannot matter. Weights are made to behave the same
// way: each bin holds a wide fixed-point sum, whose scale follows the largest weight in the bin
// (see bins.hpp).
//
// The number of bins is not known in advance, so tables grow as larger values turn up. Each rank
// tallies its shard, and the ranks' tables are added along a tree. The root keeps the total, which
// is all that a checkpoint needs, and turns it into the output at the end.
#include "registry.hpp"

#include "bincount/problem.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::bincount {
namespace {

constexpr Index kMostBins = INT32_MAX;
constexpr Index kLeastMemory = 256 * kKiB;

/// A table is held up to four times over while it grows and merges, and gets 2/3 of the memory on
/// the host, and half on a GPU.
Index bytes_per_bin(bool is_weighted) {
  return 6 * (is_weighted ? kBytes<WeightSum> : kBytes<Index>);
}

template <class Bin>
class Bincount final : public Job {
 public:
  Bincount(Context& context, const Arguments& arguments)
      : context_(context), least_bins_(arguments.get<Index>("minlength")) {
    problem_.values = arguments.get<Array>("values").as_vector("--values needs one column");
    if (kIsWeighted)
      problem_.weights = arguments.get<Array>("weights")
                             .spread_over(problem_.values.shape())
                             .as_column_beside(problem_.values);
    context.require_memory(kLeastMemory, "counting");
    problem_.most_bins = arguments.get<Index>("max-bins");
    problem_.bins_that_fit = std::min(context.resources().memory, context.resources().host_memory) /
                             bytes_per_bin(kIsWeighted);
    if (least_bins_ > problem_.most_bins)
      refuse("--minlength is past --max-bins {}; raise that too", problem_.most_bins);

    context.report().method = kIsWeighted ? "fixed point" : "counts";
    context.report().inputs = {fmt::format("values: {} {} from {}", problem_.values.size(),
                                           problem_.values.dtype().name(), problem_.values.name())};
    if constexpr (kIsWeighted) {
      engine_ = make_engine(make_cpu_engine<Bin>, SHARDRUN_GPU_ENTRY(shardrun_bincount_cuda_sums),
                            context, problem_);
    } else {
      engine_ = make_engine(make_cpu_engine<Bin>, SHARDRUN_GPU_ENTRY(shardrun_bincount_cuda_counts),
                            context, problem_);
    }
  }

  void run() override {
    context_.begin_stage("bincount", problem_.blocks());
    if (context_.team().size() == 1 && context_.checkpoint() == nullptr) {
      if (const auto counts = engine_->count_alone({0, problem_.values.size()}))
        return write(*counts);
    }
    const auto table = fold_slices<Bin>(
        context_, {"rows", "table"}, problem_.blocks(),
        [&](Range rows) { return engine_->count(rows); }, add_tables<Bin>);
    if (context_.is_root()) write(counts_in(table));
  }

  void check_shard(Sample& sample) override {
    const Range rows =
        sample.pick(context_.shard(problem_.blocks()), problem_.blocks().block_length);
    const std::vector<Bin> table = engine_->count(rows);
    std::map<Index, Bin> plain;
    for (const auto& theirs : context_.team().gather<Range>({&rows, 1})) {
      const auto values = problem_.values.values(theirs.front());
      const auto weights = kIsWeighted ? problem_.weights->values(theirs.front()) : values;
      for (std::size_t i = 0; i < values.size(); ++i) {
        Bin& bin = plain[static_cast<Index>(values[i])];
        if constexpr (kIsWeighted) {
          bin += WeightSum::of(weights[i]);
        } else {
          ++bin;
        }
      }
    }
    for (const auto& [bin, sum] : plain) {
      const auto wanted = static_cast<double>(count_in(sum));
      expect_close("a block's count", bin,
                   bin < std::ssize(table) ? static_cast<double>(count_in(table[bin])) : NAN,
                   wanted, 1e-12 * std::abs(wanted));
    }
  }

 private:
  static constexpr bool kIsWeighted = std::is_same_v<Bin, WeightSum>;

  [[nodiscard]] Counts<Bin> counts_in(std::span<const Bin> table) const {
    return {std::ssize(table), [this, table](Range bins, Count<Bin>* counts) {
              context_.parallel(bins, kBucketBins, context_.resources().threads,
                                [&](Range some, int /*worker*/) {
                                  for (Index bin = some.begin; bin < some.end; ++bin)
                                    counts[bin - bins.begin] = count_in(table[bin]);
                                });
            }};
  }

  void write(const Counts<Bin>& counts) {
    const Index length = std::max(counts.bins, least_bins_);
    context_.declare("counts", kDType<Count<Bin>>, {length});
    const Index window =
        round_up(std::min(context_.resources().host_memory / 64, 2 * kMiB), kBucketBins);
    const Buffer<Count<Bin>> spare(std::min(window, length), Contents::Any);
    for_pieces({0, length}, window, [&](Range bins) {
      const std::span place(context_.place_for("counts", bins.begin, bins.size(), spare.data()),
                            bins.size());
      const Range used{bins.begin, std::clamp(counts.bins, bins.begin, bins.end)};
      counts.fill(used, place.data());
      std::ranges::fill(place.subspan(used.size()), 0);
      context_.write<Count<Bin>>("counts", bins.begin, place);
    });
  }

  Context& context_;
  Index least_bins_;
  Problem problem_{};
  std::unique_ptr<Engine<Bin>> engine_;
};

NamedArrays make_inputs(const Arguments& arguments) {
  const Shape shape{arguments.get<Index>("rows")};
  const Index seed = arguments.get<Index>("seed");
  const auto bins = static_cast<double>(arguments.get<Index>("bins"));
  return {{"values", formula_array<std::int32_t>(
                         "", shape, [=](Index i) { return Random(seed, 0, i).uniform() * bins; })},
          {"weights", formula_array<double>(
                          "", shape, [=](Index i) { return Random(seed, 1, i).uniform(); })}};
}

}  // namespace

void Problem::refuse_rows(Range rows) const {
  std::vector<double> scratch;
  for (Index row = rows.begin; row < rows.end; ++row) {
    if (weights) weights->require_finite(row, weights->elements({row, row + 1}, scratch));
    const double value = values.elements({row, row + 1}, scratch).front();
    if (bin_of(value, limit()) >= 0) continue;
    std::string remedy = "bins are whole numbers from 0";
    if (value == std::floor(value) && value >= static_cast<double>(most_bins)) {
      remedy =
          fmt::format("that is past --max-bins {}; correct it, or renumber the values", most_bins);
    } else if (value == std::floor(value) && value >= 0) {
      // Later rows may need more still.
      double most = value;
      for_pieces({0, values.size()}, 4 * kKiB, [&](Range some) {
        for (const double other : values.elements(some, scratch))
          most = other < static_cast<double>(most_bins) ? std::max(most, other) : most;
      });
      remedy = fmt::format(
          "the values up to {} need --memory {}", most,
          format_size((static_cast<Index>(most) + 1) * bytes_per_bin(weights.has_value())));
    }
    values.refuse_value(row, fmt::format("{}", value), remedy);
  }
  fail("{} changed during the run", values.name());
}

JobSpec job_spec() {
  return {
      .name = "bincount",
      .summary = "Count how often each whole number occurs, or add up its weights",
      .examples =
          {"mpirun -n 2 shardrun bincount --values labels.npy --minlength 1000 --out counted"},
      .options =
          {
              read_on_gpu(required_array("values", "The integers to count, 0 or more, [N]")),
              read_on_gpu(or_number(
                  {"weights", Kind::Array, "ARRAY",
                   "A weight for each value, [N]; a bin then sums weights in place of counting"})),
              count_option("minlength", "The least number of bins", "0", 0, kMostBins),
              count_option("max-bins", "Refuse a value that would need more bins", "268435456", 1,
                           kMostBins),
          },
      .plan = [](Context& context, const Arguments& arguments) -> std::unique_ptr<Job> {
        if (arguments.has("weights"))
          return std::make_unique<Bincount<WeightSum>>(context, arguments);
        return std::make_unique<Bincount<Index>>(context, arguments);
      },
      .outputs = {{"counts", "Each bin's count, or the sum of its weights"}}};
}

JobSpec generator_spec() {
  return array_generator(
      {.name = "generate bincount",
       .summary = "Write random bin numbers and weights",
       .examples = {"shardrun generate bincount --rows 1e8 --bins 1000 --out labels"},
       .options = {count_option("rows", "Values", "1000000", 0, Index{1} << 40),
                   count_option("bins", "Bins", "1000", 1, kMostBins)},
       .follow_up = {"--values", "@values", "--weights", "@weights"}},
      make_inputs);
}

}  // namespace shardrun::bincount
