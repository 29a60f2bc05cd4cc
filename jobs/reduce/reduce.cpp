// The sum, mean, variance and extremes of an array, or of each of its columns, in one pass.
//
// Each block of rows gives a summary: its count, its sum, its squared deviations and its extremes.
// Two summaries are joined by the pairwise update for variances, which does not cancel under a
// large offset. Floating-point joins round, so they follow one binary tree over the global block
// numbers. The result then has the same bits on any ranks, threads or memory cap.
//
// Ranks usually divide the rows, and take the columns a group at a time. For a wide array on CPUs
// they divide the columns instead, and merge nothing. Values whose sums overflow are scaled down in
// a second pass.
#include "registry.hpp"

#include <array>
#include <bit>
#include <limits>
#include <ranges>
#include <utility>

#include "reduce/columns.hpp"
#include "reduce/problem.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/random.hpp"

namespace shardrun::reduce {
namespace {

const std::vector<std::string>& output_names() {
  static const std::vector<std::string> names(
      std::from_range, find_job("reduce").job.outputs | std::views::transform(&OutputSpec::name));
  return names;
}

template <class Value>
class Reduce final : public Job {
 public:
  Reduce(Context& context, const Arguments& arguments)
      : context_(context), skips_nan_(arguments.flag("skip-nan")) {
    const auto& given = arguments.get<Array>("values");
    if (arguments.has("axis") && !given.shape().empty())
      shape_.assign(given.shape().begin() + 1, given.shape().end());
    problem_.values = given.reshaped(arguments.has("axis") ? Shape{given.rows(), given.row_length()}
                                                           : Shape{given.size(), 1});
    // Only whole rows are read in place on a GPU.
    if (problem_.columns() > problem_.group()) problem_.values = problem_.values.on_host();
    context.require_memory(32 * problem_.group() * problem_.blocks().block_length,
                           "one block of values");
    context.report().method = "tree";
    context.report().inputs = {fmt::format("values: {} {} from {}", format_shape(given.shape()),
                                           given.dtype().name(), given.name())};
    engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_reduce_cuda_engine), context,
                          problem_);
  }

  void run() override {
    // With no values, the extremes are NaN even for integers.
    const DType extreme = problem_.values.rows() == 0 ? kDType<double> : kDType<Value>;
    const std::array types{kDType<Value>, kDType<double>, kDType<double>, extreme,
                           extreme,       kDType<Index>,  kDType<Index>};
    for (std::size_t i = 0; i < types.size(); ++i)
      context_.declare(output_names()[i], types[i], shape_);

    is_wide() ? run_by_columns() : run_by_rows();
  }

  void check_shard(Sample& sample) override {
    const Range rows =
        sample.pick(context_.shard(problem_.blocks()), problem_.blocks().block_length);
    const Range columns = sample.pick({0, problem_.columns()}, problem_.group());
    if (rows.empty() || columns.empty()) return;
    std::vector<Summary<Value>> found(columns.size());
    static_cast<Engine<Value>&>(*engine_).summarise(rows, columns, [&](const auto& leaves) {
      for (const auto& leaf : leaves) found[leaf.lane] = leaf.value;
    });
    std::vector<Value> scratch;
    const auto values = problem_.read(rows, columns, scratch);
    for (Index c = 0; c < columns.size(); ++c) {
      const auto plain = summarise(&values[c], rows.size(), columns.size(), rows.begin, 1);
      const auto expect = [&](const char* what, auto Summary<Value>::* field, double tolerance) {
        expect_close(what, rows.begin, static_cast<double>(found[c].*field),
                     static_cast<double>(plain.*field), tolerance);
      };
      expect("a block's count", &Summary<Value>::count, 0);
      if (plain.count == 0) continue;
      expect("a block's least value", &Summary<Value>::least, 0);
      expect("a block's greatest value", &Summary<Value>::most, 0);
      if (!std::isfinite(plain.spread)) continue;
      expect("a block's spread", &Summary<Value>::spread, 1e-10 * plain.spread + 1e-300);
      if constexpr (std::is_floating_point_v<Value>) {
        expect_close("a block's sum", rows.begin, found[c].sum.value(), plain.sum.value(),
                     1e-11 * std::max(-plain.least, plain.most));
      } else {
        expect("a block's sum", &Summary<Value>::sum, 0);
      }
    }
  }

  [[nodiscard]] std::string table_name() const override { return "statistics"; }
  void present(const Outputs& outputs, Table& table) const override {
    tabulate_columns(outputs, output_names(), table);
  }

 private:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  /// Times this, no sum of squares overflows.
  static constexpr double kShrink = 0x1p-550;
  using Summaries = std::vector<Summary<Value>>;
  using Summariser = ColumnSummariser<Value>;
  /// The bits of an element of any output.
  using Word = std::uint64_t;
  static constexpr std::size_t kOutputs = 7;
  using Places = std::array<Word*, kOutputs>;

  static double total_of(const Summary<Value>& all) {
    if constexpr (std::is_floating_point_v<Value>) {
      return all.sum.value();
    } else {
      // The conversion from 128 bits is a slow call.
      const auto narrow = static_cast<Index>(all.sum);
      return narrow == all.sum ? static_cast<double>(narrow) : static_cast<double>(all.sum);
    }
  }
  static double mean_of(const Summary<Value>& all) {
    return total_of(all) / static_cast<double>(all.count);
  }
  static double variance_of(const Summary<Value>& all) {
    return (std::isfinite(all.spread) ? std::max(all.spread, 0.0) : std::abs(all.spread)) /
           static_cast<double>(all.count);
  }

  [[nodiscard]] Blocks column_blocks() const { return {problem_.columns(), problem_.group()}; }

  /// Whether the ranks divide the columns, because merging so few rows would cost more than they
  /// do.
  [[nodiscard]] bool is_wide() const {
    return context_.resources().gpu == nullptr &&
           column_blocks().count() > std::max<Index>(problem_.blocks().count(), 16);
  }

  void run_by_rows() {
    context_.begin_stage("reduce", problem_.blocks(), problem_.columns());
    const auto step = [&](Index first) {
      const Range columns{first, std::min(first + problem_.group(), problem_.columns())};
      Summaries summaries = fold("rows", *engine_, columns);
      Summaries small;
      if (context_.team().max(overflows(summaries) ? 1 : 0) > 0)
        small = fold("shrunken rows", *make_cpu_engine(context_, shrunken()), columns);
      if (!context_.is_root()) return true;
      for (Index c = 0; c < columns.size(); ++c) settle_extremes(first + c, summaries[c]);
      std::vector<Word> words(kOutputs * columns.size());
      Places places{};
      for (std::size_t i = 0; i < kOutputs; ++i) places[i] = &words[i * columns.size()];
      finish(summaries, small, places, 0);
      for (std::size_t i = 0; i < kOutputs; ++i)
        context_.write<Word>(output_names()[i], first, {places[i], summaries.size()});
      return true;
    };
    iterate(context_, "column", problem_.columns(), step, problem_.group());
  }

  void run_by_columns() {
    context_.begin_stage("reduce", column_blocks(), problem_.values.rows());
    const Index window = context_.window_length(column_blocks(), kOutputs * kBytes<Word>);
    const Buffer<Word> spare(kOutputs * window, Contents::Any);
    auto summarisers = Summariser::for_threads(context_, problem_);
    map_windows(context_, "columns", column_blocks(), window, [&](Range own) {
      Places places{};
      for (std::size_t i = 0; i < kOutputs; ++i)
        places[i] =
            context_.place_for(output_names()[i], own.begin, own.size(), spare.data() + i * window);
      const auto summarise_some = [&](Range columns, int worker) {
        const Summaries summaries = summarisers[worker].summarise_whole(columns);
        finish(summaries,
               overflows(summaries) ? Summariser(shrunken()).summarise_whole(columns) : Summaries(),
               places, columns.begin - own.begin);
        context_.advance(static_cast<double>(columns.size() * problem_.values.rows()));
      };
      context_.parallel(own, Summariser::width(problem_), static_cast<int>(summarisers.size()),
                        summarise_some);
      for (std::size_t i = 0; i < kOutputs; ++i)
        write_together<Word>(context_, output_names()[i], own.begin,
                             std::span(places[i], own.size()));
    });
  }

  Summaries fold(const char* name, AnyEngine& engine, Range columns) {
    const auto evaluate = [&](Range rows, const auto& add) {
      static_cast<Engine<Value>&>(engine).summarise(rows, columns, add);
    };
    return fold_subtrees<Summary<Value>>(context_, name, problem_.blocks(), columns.size(),
                                         evaluate, joined<Value>);
  }

  static bool overflows(const Summaries& columns) {
    return std::ranges::any_of(columns, [](const auto& all) {
      return std::isfinite(static_cast<double>(all.least)) &&
             std::isfinite(static_cast<double>(all.most)) &&
             !(std::isfinite(all.spread) && std::isfinite(total_of(all)));
    });
  }

  /// For a second pass, over float64 so large that a sum overflows where the statistic need not.
  [[nodiscard]] Problem shrunken() const {
    const Array& values = problem_.values;
    return {formula_array<double>(values.name(), values.shape(),
                                  [&](Index i) { return values.value(i) * kShrink; })};
  }

  void settle_extremes(Index column, Summary<Value>& all) const {
    if (all.count == 0 || is_spoilt(all)) return;
    all.least_from = find(column, all.least_from, all.least);
    all.most_from = find(column, all.most_from, all.most);
  }

  /// The first row from `row` on that holds `value`.
  [[nodiscard]] Index find(Index column, Index row, Value value) const {
    std::vector<Value> scratch;
    // A lone column is cheaper to read in runs.
    const Index run = problem_.columns() == 1 ? 512 : 1;
    for (; row < problem_.values.rows(); row += run) {
      const auto values = problem_.read({row, std::min(row + run, problem_.values.rows())},
                                        {column, column + 1}, scratch);
      if (const auto at = std::ranges::find(values, value); at != values.end())
        return row + (at - values.begin());
    }
    fail("{} changed during the run", problem_.values.name());
  }

  [[nodiscard]] bool is_spoilt(const Summary<Value>& all) const {
    return all.first_nan >= 0 && !skips_nan_;
  }

  [[nodiscard]] Value exact_sum(const Summary<Value>& all) const {
    if (all.sum != static_cast<Value>(all.sum)) {
      refuse("the sum of {} is near {:.4g}, which {} cannot hold; convert the values to float64",
             problem_.values.name(), total_of(all), kDType<Value>.name());
    }
    return static_cast<Value>(all.sum);
  }

  /// Works out the outputs, from element `first` of their places. `small` is empty, or has the
  /// summaries of the shrunken values.
  void finish(const Summaries& columns, const Summaries& small, const Places& places,
              Index first) const {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      const Summary<Value>& all = columns[c];
      // `statistic` grows as this power of the values.
      const auto in_range = [&](int power, const auto& statistic) {
        double value = statistic(all);
        if (std::isfinite(value) || small.empty()) return value;
        value = statistic(small[c]) / kShrink;
        return power == 2 ? value / kShrink : value;
      };
      const auto put = [&](auto... values) {
        std::size_t output = 0;
        ((places[output++][first + c] = std::bit_cast<Word>(values)), ...);
      };
      Value sum = 0;
      if constexpr (std::is_floating_point_v<Value>) {
        sum = is_spoilt(all) ? kNan : in_range(1, total_of);
      } else {
        sum = exact_sum(all);
      }
      if (all.count == 0 || is_spoilt(all)) {
        const Index place = is_spoilt(all) ? all.first_nan : -1;
        put(sum, kNan, kNan, kNan, kNan, place, place);
      } else {
        put(sum, in_range(1, mean_of), in_range(2, variance_of), all.least, all.most,
            all.least_from, all.most_from);
      }
    }
  }

  Context& context_;
  bool skips_nan_;
  Shape shape_;
  Problem problem_;
  std::unique_ptr<AnyEngine> engine_;
};

NamedArrays make_inputs(const Arguments& arguments) {
  Shape shape{arguments.get<Index>("rows")};
  if (arguments.get<Index>("columns") > 1) shape.push_back(arguments.get<Index>("columns"));
  const auto reading = [seed = arguments.get<Index>("seed")](Index i) {
    float value = 290;
    Random(seed, 0, i).add_normal({&value, 1}, 5);
    return value;
  };
  return {{"values", formula_array<float>("", shape, reading)}};
}

}  // namespace

JobSpec job_spec() {
  return {.name = "reduce",
          .summary = "The sum, mean, variance and extremes of an array, in one pass",
          .examples = {"mpirun -n 2 shardrun reduce --values readings.npy --axis 0 --skip-nan"},
          .options =
              {
                  {.name = "values",
                   .kind = Kind::Array,
                   .value = "ARRAY",
                   .help = "The numbers to summarise, in any shape",
                   .required = true,
                   .takes_any_shape = true,
                   .is_read_on_gpu = true},
                  {"axis", Kind::Choice, "0",
                   "Reduce over the first axis only (default: over all elements)"},
                  {"skip-nan", Kind::Flag, "",
                   "Ignore NaN values, which otherwise make the results NaN"},
              },
          .plan =
              [](Context& context, const Arguments& arguments) {
                return with_compute_type(arguments.get<Array>("values").dtype(),
                                         [&]<class T>(T /*type*/) -> std::unique_ptr<Job> {
                                           return std::make_unique<Reduce<Widened<T>>>(context,
                                                                                       arguments);
                                         });
              },
          .outputs = {{"sum", "The sum"},
                      {"mean", "The mean"},
                      {"var", "The population variance"},
                      {"min", "The least value"},
                      {"max", "The greatest value"},
                      {"argmin", "The index of the first least value"},
                      {"argmax", "The index of the first greatest value"}}};
}

JobSpec generator_spec() {
  return array_generator({.name = "generate reduce",
                          .summary = "Write float32 readings around 290, with a spread of 5",
                          .examples = {"shardrun generate reduce --rows 1e8 --out readings"},
                          .options = {count_option("rows", "Rows", "1000000", 0, Index{1} << 40),
                                      count_option("columns", "Columns", "1", 1, Index{1} << 20)},
                          .follow_up = {"--values", "@values"}},
                         make_inputs);
}

}  // namespace shardrun::reduce
