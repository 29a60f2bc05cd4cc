// Exact similarity search: each query's best K rows of a gallery, or all that reach a threshold.
//
// A score is a float64 sum in one fixed order, so it has the same bits on every backend. Scoring
// every pair that way is slow, so most searches screen first. Rows and queries are quantised to
// int8, and the integer product, with the known quantisation errors, gives an upper bound on the
// score. Only a pair whose bound reaches the query's K-th best score so far is scored exactly. The
// screen thus decides how much work is done, and never what the result is.
//
// Each rank searches its shard of the gallery for a batch of queries. The ranks' best K are merged
// along a tree. With a threshold alone the matches can outgrow memory, so they are sorted, spilled
// and streamed.
#include "registry.hpp"

#include <algorithm>
#include <cmath>

#include "search/bound.hpp"
#include "search/check.hpp"
#include "search/requests.hpp"
#include "search/results.hpp"

namespace shardrun::search {
namespace {

constexpr Index kDefaultTop = 10;
constexpr Index kMostDims = Index{1} << 24;
/// Padding is written out, so an absurd K would fill the disk with it.
constexpr double kMostPadding = 0x1p32;
/// Coding a row costs about as much as scoring it this many times.
constexpr Index kQueriesToScreen = 6;
/// From here on, keeping the codes adds little to the whole, and later batches reuse them.
constexpr Index kQueriesToKeepCodes = 128;

Array as_matrix(const Array& array, const char* option) {
  const Array matrix = array.squeezed(2);
  if (matrix.shape().size() != 2) {
    refuse("{} is {}; --{} needs one vector in each row, as [rows, dimensions]", array.name(),
           format_shape(array.shape()), option);
  }
  return matrix;
}

Array as_queries(const Array& array, Index dims) {
  const bool is_one_vector =
      array.squeezed(1).shape().size() <= 1 && (array.shape().size() < 2 || array.size() == dims);
  if (array.shape().size() >= 2 && array.shape().back() == dims) return as_matrix(array, "queries");
  return is_one_vector && array.size() > 0 ? array.reshaped({1, array.size()})
                                           : as_matrix(array, "queries");
}

std::string describe(const char* role, const Array& matrix) {
  return fmt::format("{}: {} row{} of {} {} from {}", role, matrix.rows(),
                     matrix.rows() == 1 ? "" : "s", matrix.row_length(), matrix.dtype().name(),
                     matrix.name());
}

class Search final : public Job {
 public:
  Search(Context& context, const Arguments& arguments)
      : context_(context), serves_(arguments.holds<std::string>("queries")) {
    const Resources& resources = context.resources();
    problem_.is_lasting = resources.is_prepared;
    // A prepared job has given out its memory before it knows K, so its lists must fit what is
    // left.
    const Index memory = std::min(resources.memory, resources.host_memory);
    list_bytes_ = resources.is_prepared ? std::min(memory, 256 * kMiB) / 32 : memory / 16;
    if (serves_ || !resources.is_prepared) read_source_of_queries(arguments);
    for (const char* name : {"top", "threshold"}) {
      if (serves_ && arguments.has(name)) selection_.set(name, arguments.values().at(name));
    }
    read_vectors(arguments);
    const auto& metric = arguments.get<std::string>("metric");
    if (metric != "dot") problem_.metric = metric == "l2" ? Metric::L2 : Metric::Cosine;
    read_selection(arguments);
    read_row_lists(arguments);
    choose_method(arguments.get<std::string>("method"));
    engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_search_cuda_engine), context,
                          problem_);
  }

  void prepare() override {
    context_.begin_stage("prepare", problem_.blocks());
    engine_->prepare();
    // Bad rows must be found before the first answer, and even when no query would find them.
    if (problem_.is_lasting || queries_.rows() == 0) check_gallery();
  }

  void take(const Arguments& arguments) override {
    read_source_of_queries(arguments);
    read_queries(arguments);
    read_selection(arguments);
    engine_->size_batches();
  }

  void release() noexcept override { queries_ = {}; }

  void serve(const Call& call) override {
    answer_requests(context_, problem_, names_.get(), [&](const Array& queries) {
      selection_.set("queries", queries);
      return call(selection_);
    });
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    if (!top_) return {};
    return {{queries_}, {{"indices", 0}, {"scores", 0}}};
  }

  void run() override {
    ResultWriter writer(context_, problem_.metric, queries_.rows(), top_);
    search_all(
        context_, problem_, *engine_, queries_, is_self_,
        [&](std::span<const Match> matches) { writer.add(matches); }, [&] { writer.flush(); });
    const Index matches = writer.finish();
    if (context_.is_root() && !serves_) advise(matches);
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (queries_.rows() == 0) return;
    const Index query = sample.pick(queries_.rows());
    const Array indices = outputs.read("indices");
    const Array scores = outputs.read("scores");
    const auto start = [&](Index of) {
      return top_ ? of * *top_ : static_cast<Index>(outputs.read("offsets").value(of));
    };
    const Index first = start(query);
    const auto match = [&](Index i) {
      return Match{0, oriented(problem_.metric, scores.value(first + i)),
                   static_cast<Index>(indices.value(first + i))};
    };
    const Index count =
        first_where(start(query + 1) - first, [&](Index i) { return match(i).row < 0; });
    check_matches(problem_,
                  queries_.values({query * problem_.dims(), (query + 1) * problem_.dims()}),
                  is_self_ ? std::optional(query) : std::nullopt, count, match, sample);
  }

  [[nodiscard]] std::string table_name() const override { return serves_ ? "" : "matches"; }
  [[nodiscard]] bool table_is_needed() const override { return names_ != nullptr; }
  void present(const Outputs& outputs, Table& table) const override {
    tabulate_matches(outputs, !top_, names_.get(), table);
  }

 private:
  [[nodiscard]] bool has_threshold() const { return std::isfinite(problem_.least_score); }

  void read_source_of_queries(const Arguments& arguments) {
    is_self_ = arguments.flag("self");
    if (is_self_ == arguments.has("queries")) refuse("give either --queries or --self");
    if (!serves_ && arguments.holds<std::string>("queries"))
      refuse("only the command reads standard input; give an array");
  }

  void read_queries(const Arguments& arguments) {
    Array& gallery = problem_.gallery;
    queries_ =
        is_self_ ? gallery.on_host() : as_queries(arguments.get<Array>("queries"), problem_.dims());
    // An empty text or .fvecs file does not say how long its rows would be.
    if (gallery.shape() == Shape{0, 0}) gallery = gallery.reshaped({0, queries_.row_length()});
    if (queries_.shape() == Shape{0, 0}) queries_ = queries_.reshaped({0, problem_.dims()});
    if (queries_.row_length() == problem_.dims()) return;
    const bool is_turned =
        queries_.rows() == problem_.dims() || gallery.rows() == queries_.row_length();
    refuse("the queries in {} are {} and the gallery in {} is {}; {}", queries_.name(),
           format_shape(queries_.shape()), gallery.name(), format_shape(gallery.shape()),
           is_turned ? "transpose one so that each row is a vector"
                     : "their rows must be equally long");
  }

  void read_vectors(const Arguments& arguments) {
    Array& gallery = problem_.gallery;
    gallery = as_matrix(arguments.get<Array>("gallery"), "gallery");
    if (!problem_.is_lasting) read_queries(arguments);
    if (problem_.dims() < 1 || problem_.dims() > kMostDims) {
      refuse("{} is {}; a row needs 1 to {} values", gallery.name(), format_shape(gallery.shape()),
             kMostDims);
    }
    context_.report().inputs = {describe("gallery", gallery)};
    if (!problem_.is_lasting && !is_self_)
      context_.report().inputs.push_back(describe("queries", queries_));
  }

  void read_selection(const Arguments& arguments) {
    problem_.least_score = -INFINITY;
    problem_.top = std::numeric_limits<Index>::max();
    problem_.keep = top_ = std::nullopt;
    if (arguments.has("threshold")) {
      problem_.least_score = oriented(problem_.metric, arguments.get<double>("threshold"));
      if (!arguments.has("top")) return;
    }
    const Index top = arguments.has("top") ? arguments.get<Index>("top") : kDefaultTop;
    const Index rows = problem_.gallery.rows();
    if (!serves_ &&
        static_cast<double>(top - rows) * static_cast<double>(queries_.rows()) > kMostPadding) {
      refuse("--top {} would pad the outputs with over 2^32 empty places; the gallery has {} rows",
             top, rows);
    }
    if (!serves_) top_ = top;  // An answer is not padded.
    problem_.top = std::clamp<Index>(rows, 1, top);
    // Lists too long to hold and merge are collected instead, which spills to disk.
    if (problem_.top * kBytes<Match> <= list_bytes_) problem_.keep = problem_.top;
  }

  void read_row_lists(const Arguments& arguments) {
    const Index rows = problem_.gallery.rows();
    if (arguments.has("allow")) {
      const auto& mask = arguments.get<Array>("allow");
      if (mask.size() != rows || (rows > 0 && mask.squeezed(1).shape().size() > 1)) {
        refuse("{} is {}; --allow needs a 0 or 1 for each of the gallery's {} rows", mask.name(),
               format_shape(mask.shape()), rows);
      }
      problem_.allow = mask.reshaped({rows});
    }
    if (arguments.has("names") && context_.is_root()) {
      const auto& location = arguments.get<std::string>("names");
      // Word vectors have their own tokens.
      names_ = std::make_unique<Lines>(
          Lines::open(location == problem_.gallery.name() ? location + ":0" : location));
      if (rows < names_->filled_size() || rows > names_->size()) {
        refuse(
            "{} has {} lines and the gallery has {} rows; give one name on each line, with no "
            "header",
            names_->name(), names_->filled_size(), rows);
      }
    }
  }

  void choose_method(const std::string& asked) {
    const bool can_screen = problem_.dims() <= kMostScreenedDims;
    if (asked == "screen" && !can_screen) {
      refuse("--method screen takes at most {} dimensions; use scan", kMostScreenedDims);
    }
    // When much of the gallery is wanted, most rows must be scored anyway.
    const bool is_selective =
        !top_ || problem_.top * 16 <= problem_.gallery.rows() || has_threshold();
    if (asked == "screen" || (asked == "auto" && can_screen && problem_.is_lasting)) {
      problem_.method = Method::Screen;
    } else if (asked == "auto" && can_screen && is_selective &&
               queries_.rows() >= kQueriesToScreen) {
      const bool keeps_codes = queries_.rows() >= kQueriesToKeepCodes ||
                               problem_.gallery.size() <= kMiB ||
                               context_.resources().gpu != nullptr;
      problem_.method = keeps_codes ? Method::Screen : Method::ScreenInPassing;
    }
    context_.report().method = problem_.method == Method::Scan ? "scan" : "screen";
  }

  void check_gallery() {
    const Range unchecked = engine_->unchecked_rows();
    const Index step = ceil_div(4 * kKiB, problem_.dims());
    context_.parallel(
        unchecked, step, context_.resources().threads, [&](Range rows, int /*worker*/) {
          std::vector<double> scratch;
          std::vector<std::uint8_t> allowed(rows.size());
          problem_.read_allowed(rows, allowed);
          const auto values = problem_.gallery.read(rows, scratch);
          for (Index i = 0; i < rows.size(); ++i) {
            if (allowed[i] != 0)
              problem_.check_rows(problem_.gallery, rows.begin + i,
                                  values.subspan(i * problem_.dims(), problem_.dims()));
          }
        });
  }

  /// A threshold such as 0.8 is usually meant for unit vectors.
  void advise(Index matches) {
    const Array& gallery = problem_.gallery;
    const double places = static_cast<double>(queries_.rows()) *
                          static_cast<double>(top_ ? problem_.top : gallery.rows() / 10);
    const bool is_flooded = matches > 0 && static_cast<double>(matches) >= places;
    if (problem_.metric != Metric::Dot || !has_threshold() || !is_flooded) return;
    const Range shard = context_.report().shard;
    std::vector<double> scratch;
    for (Index row = shard.begin; row < shard.end; row += ceil_div(shard.size(), 16)) {
      const double length =
          std::sqrt(squared_length(gallery.read({row, row + 1}, scratch).data(), problem_.dims()));
      if (length > 0 && std::abs(length - 1) > 0.01) {
        context_.report().notes = {
            fmt::format("the threshold left {} matches, and the rows are not of unit length (row "
                        "{} has {:.3g}); "
                        "for a similarity between -1 and 1, use --metric cosine",
                        matches, row, length)};
        return;
      }
    }
  }

  Context& context_;
  bool is_self_ = false;
  bool serves_;
  /// The options that each request takes from the command line.
  Arguments selection_;
  /// The most that one query's list may take.
  Index list_bytes_ = 0;
  Problem problem_;
  Array queries_;
  /// The width of the outputs; none for a threshold alone.
  std::optional<Index> top_;
  /// On the root only.
  std::unique_ptr<Lines> names_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace

JobSpec job_spec() {
  return {
      .name = "search",
      .summary = "Exact similarity search in a sharded gallery",
      .examples =
          {"mpirun -n 2 shardrun search --gallery faces.npy --queries q.npy --top 5",
           "shardrun search --gallery faces.npy --queries q.csv --metric cosine --threshold 0.8 "
           "\\\n"
           "    --names names.txt --out found",
           "echo '[0.1, 0.7, 0.2]' | shardrun search --gallery points.npy --queries - --metric l2"},
      .options =
          {
              read_on_gpu(required_array("gallery", "The rows to search, [N,D]")),
              {.name = "queries",
               .kind = Kind::Array,
               .value = "ARRAY",
               .help = "[Q,D] or [D]; - answers each line of standard input",
               .takes_requests = true,
               .is_per_call = true,
               .is_replicated = true},
              per_call({"self", Kind::Flag, "",
                        "Search the gallery against itself, leaving out each row's own index"}),
              {"metric", Kind::Choice, "dot|cosine|l2", "The score; l2 is the distance", "dot"},
              {.name = "top",
               .kind = Kind::Integer,
               .value = "K",
               .help = "Keep each query's best K (default: 10, unless --threshold is given)",
               .least = 1,
               .is_per_call = true},
              per_call({"threshold", Kind::Real, "T", "Keep scores of at least T (l2: at most T)"}),
              {.name = "names",
               .kind = Kind::Path,
               .value = "FILE",
               .help = "A name for each gallery row: one on a line, or FILE:COLUMN",
               .is_only_shown = true},
              {"allow", Kind::Array, "ARRAY", "A mask [N] of the rows that may match"},
              {"method", Kind::Choice, "auto|scan|screen",
               "screen first builds a compact copy; the results are the same", "auto"},
          },
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<Search>(context, arguments);
          },
      .outputs = {
          {"indices",
           "The matching rows, best first: [Q, K] padded with -1, or flat for a threshold alone"},
          {"scores", "Their scores, padded with NaN"},
          {"offsets", "For a threshold alone: where each query's matches start, [Q + 1]"}}};
}

}  // namespace shardrun::search
