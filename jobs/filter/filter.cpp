// The rows of a table that meet every condition, in their order.
//
// Each condition becomes an interval in its column's own type, so no comparison rounds. The rows
// are tested a block at a time into a bit mask, which the conditions narrow one after another.
//
// A kept row's place depends on how many were kept before it, on any rank. So a first pass only
// counts each block's kept rows, and the ranks exchange those counts. Their running sum tells
// every block where its rows go. A second pass then copies them there, for all columns at once, and
// needs no further messages.
#include "registry.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "filter/problem.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/generator.hpp"
#include "shardrun/passes.hpp"
#include "shardrun/random.hpp"

namespace shardrun::filter {
namespace {

constexpr const char* kRowsName = "rows";
constexpr const char* kTableName = "filtered";
/// For each row of a block that is being tested.
constexpr Index kScratchBytes = 16;

/// A column's name becomes a file's.
void check_name(const std::string& name, std::set<std::string>& taken) {
  const bool is_odd = std::any_of(
      name.begin(), name.end(), [](unsigned char letter) { return letter < ' ' || letter == '/'; });
  if (name.empty() || name.size() > 200 || name.front() == '.' || is_odd) {
    refuse("'{}' cannot name an output file; rename that column with --column NAME=FILE:COLUMN",
           name);
  }
  if (!taken.insert(name).second)
    refuse("the column name '{}' is taken; choose another with --column", name);
}

class Filter final : public Job {
 public:
  Filter(Context& context, const Arguments& arguments) : context_(context) {
    read_columns(arguments);
    for (const std::string& text : arguments.get<Texts>("where"))
      problem_.conditions.emplace_back(text, problem_.columns);
    const Index rows = problem_.column(0).size();
    problem_.blocks = {rows, std::clamp<Index>(std::bit_floor<std::uint64_t>(rows / 256), 256,
                                               Problem::kLongestBlock)};
    Index row_bytes = 0;
    for (const DType dtype : types_) row_bytes += dtype.bytes;
    context.require_memory(4 * (row_bytes + kScratchBytes) * problem_.blocks.block_length +
                               32 * problem_.blocks.count(),
                           "one block of rows, and the blocks' counts");
    // On CPUs, a shorter window stays in the cache until it is written.
    const bool on_gpu = context.resources().gpu != nullptr;
    problem_.window =
        context.window_length(problem_.blocks, row_bytes + (on_gpu ? 0 : kScratchBytes));
    spares_.resize(types_.size());

    context.report().method = "count and gather";
    engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_filter_cuda_engine), context,
                          problem_);
  }

  void run() override {
    context_.begin_stage("filter", problem_.blocks, 2);
    const auto counts = count_kept();
    std::vector<Index> starts(counts.size() + 1);
    std::inclusive_scan(counts.begin(), counts.end(), starts.begin() + 1, std::plus(), Index{0});
    for (std::size_t c = 0; c < names_.size(); ++c)
      context_.declare(names_[c], types_[c], {starts.back()});
    map_windows(context_, "gather", problem_.blocks, problem_.window, [&](Range rows) {
      const Range blocks = blocks_of(rows);
      Kept kept;
      for (std::size_t c = 0; c < names_.size(); ++c) {
        const Index first = starts[blocks.begin] * types_[c].bytes;
        const Index bytes = starts[blocks.end] * types_[c].bytes - first;
        kept.emplace_back(place_for(c, first, bytes), bytes);
      }
      if (!kept.back().empty())
        engine_->gather(rows, std::span(counts).subspan(blocks.begin, blocks.size()), kept);
      for (std::size_t c = 0; c < names_.size(); ++c) {
        write_together<std::byte>(context_, names_[c], starts[blocks.begin] * types_[c].bytes,
                                  kept[c]);
      }
      context_.advance(static_cast<double>(rows.size()));
    });
    context_.report().notes = {
        fmt::format("kept {} of {} rows", starts.back(), problem_.blocks.length)};
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    const Range rows = sample.pick({0, problem_.blocks.length}, kKiB);
    const Array kept = outputs.read(kRowsName);
    const auto row_at = [&](Index place) {
      return place < kept.size() ? kept.value(place) : INFINITY;
    };
    const Index first = first_where(
        kept.size(), [&](Index i) { return row_at(i) >= static_cast<double>(rows.begin); });
    std::vector<Index> wanted;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const auto holds = [&](const Condition& condition) {
        return std::visit(
            [&]<class T>(const Interval<T>& interval) {
              std::vector<T> scratch;
              return interval.holds(
                  problem_.column(condition.column).elements({row, row + 1}, scratch).front());
            },
            condition.interval);
      };
      if (std::ranges::all_of(problem_.conditions, holds)) wanted.push_back(row);
    }
    // The next kept row lies past these.
    wanted.push_back(rows.end);
    for (Index i = 0; i < std::ssize(wanted); ++i)
      expect_close("a kept row", first + i,
                   std::min(row_at(first + i), static_cast<double>(rows.end)),
                   static_cast<double>(wanted[i]));
    const Index c = sample.pick(std::ssize(problem_.columns));
    const Array column = outputs.read(names_[c]);
    for (Index i = 0; i + 1 < std::ssize(wanted); ++i)
      expect_close(names_[c], first + i, column.value(first + i),
                   problem_.column(c).value(wanted[i]));
  }

  [[nodiscard]] std::string table_name() const override { return kTableName; }
  void present(const Outputs& outputs, Table& table) const override {
    tabulate_columns(outputs, names_, table);
  }

 private:
  void read_columns(const Arguments& arguments) {
    std::set<std::string> taken{kRowsName, kTableName};
    for (const char* option : {"table", "column"}) {
      if (!arguments.has(option)) continue;
      for (const auto& [name, given] : arguments.get<NamedArrays>(option)) {
        check_name(name, taken);
        problem_.columns.emplace_back(
            name, given.as_column_beside(problem_.columns.empty() ? given : problem_.column(0)));
        names_.push_back(name);
        types_.push_back(given.dtype());
        context_.report().inputs.push_back(fmt::format("{}: {} {} from {}", name, given.size(),
                                                       given.dtype().name(), given.name()));
      }
    }
    if (names_.empty()) refuse("give --column NAME=ARRAY, or --table FILE");
    names_.emplace_back(kRowsName);
    types_.push_back(kDType<Index>);
  }

  /// Outputs in memory need no spare, and making one would slow a small call.
  std::byte* place_for(std::size_t column, Index first, Index bytes) {
    Buffer<std::byte>& spare = spares_[column];
    std::byte* place = context_.place_for(names_[column], first, bytes, spare.data());
    if (place != nullptr || bytes == 0) return place;
    spare = Buffer<std::byte>(problem_.window * types_[column].bytes, Contents::Any);
    return spare.data();
  }

  [[nodiscard]] Range blocks_of(Range rows) const {
    return {ceil_div(rows.begin, problem_.blocks.block_length),
            ceil_div(rows.end, problem_.blocks.block_length)};
  }

  /// Every block's count, on every rank.
  std::vector<std::int32_t> count_kept() {
    const auto count = [&](Range slice, std::vector<std::int32_t>& counts) {
      const Range blocks = blocks_of(slice);
      const auto own = std::span(counts).subspan(blocks.begin, blocks.size());
      engine_->count(slice, own);
      all_gather_into<std::int32_t>(context_, blocks.begin, own,
                                    [&](Index block, std::int32_t kept) { counts[block] = kept; });
    };
    return map_in_memory(context_, {"count", "counts"}, problem_.blocks,
                         std::vector<std::int32_t>(problem_.blocks.count()), count);
  }

  Context& context_;
  Problem problem_;
  /// Of the outputs.
  std::vector<std::string> names_;
  std::vector<DType> types_;
  std::vector<Buffer<std::byte>> spares_;
  std::unique_ptr<Engine> engine_;
};

NamedArrays make_inputs(const Arguments& arguments) {
  const Shape shape{arguments.get<Index>("rows")};
  const auto layers = static_cast<double>(arguments.get<Index>("layers"));
  const auto draw = [seed = arguments.get<Index>("seed")](std::uint32_t stream, Index i) {
    return Random(seed, stream, i).uniform();
  };
  return {{"id", formula_array<Index>("", shape, [=](Index i) { return draw(0, i) * 0x1p40; })},
          {"weight", formula_array<float>("", shape, [=](Index i) { return draw(1, i); })},
          {"layer",
           formula_array<std::int32_t>("", shape, [=](Index i) { return draw(2, i) * layers; })}};
}

}  // namespace

JobSpec job_spec() {
  return {
      .name = "filter",
      .summary = "Keep, in order, the rows of a table that meet every condition",
      .examples =
          {"shardrun filter --table edges.csv --where 'layer==3' --out layer3",
           "mpirun -n 2 shardrun filter --column id=id.npy --column w=w.npy --where 'w>0.5' --out "
           "heavy"},
      .options =
          {
              read_on_gpu({"column", Kind::NamedArrays, "NAME=ARRAY",
                           "A named column, [N]; repeat the option for each"}),
              read_on_gpu({"table", Kind::Table, "FILE",
                           "Take all the columns of a file, such as CSV with a header, Parquet, "
                           ".npz or HDF5"}),
              {.name = "where",
               .kind = Kind::Texts,
               .value = "CONDITION",
               .help = "A condition such as 'w>0.5': a column, one of == != < <= > >=, and a "
                       "number; repeat the option for each",
               .required = true},
          },
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<Filter>(context, arguments);
          },
      .outputs = {
          {"rows",
           "The numbers of the kept rows; each column is an output too, under its own name"}}};
}

JobSpec generator_spec() {
  return array_generator({.name = "generate filter",
                          .summary = "Write an edge list with columns of id, weight and layer",
                          .examples = {"shardrun generate filter --rows 1e8 --out edges"},
                          .options = {count_option("rows", "Edges", "1000000", 0, Index{1} << 40),
                                      count_option("layers", "Layers", "8", 1, INT32_MAX)},
                          .follow_up = {"--column", "id=@id", "--column", "weight=@weight",
                                        "--column", "layer=@layer", "--where", "layer==3"}},
                         make_inputs);
}

}  // namespace shardrun::filter
