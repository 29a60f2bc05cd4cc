// Exact similarity search: each query's best K rows of a gallery, or all that reach a threshold.
//
// A score is a float64 sum in one fixed order, so it has the same bits on every backend. Scoring
// every pair that way is slow, so most searches screen first. Rows and queries are quantised, to
// int8 or coarser, and the integer product, with the known quantisation errors, gives an upper
// bound on the score. Only a pair whose bound reaches the query's K-th best score so far is scored
// exactly. The screen thus decides how much work is done, and never what the result is.
//
// Each rank searches its shard of the gallery for a batch of queries. The ranks' best K are merged
// along a tree. With a threshold alone the matches can outgrow memory, so they are sorted, spilled
// and streamed.
#include "search/search_job.hpp"

#include <algorithm>
#include <cmath>

#include "search/check.hpp"
#include "search/index/store.hpp"
#include "search/pairs.hpp"
#include "search/question.hpp"
#include "search/requests.hpp"
#include "search/results.hpp"
#include "shardrun/formula.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::search {
namespace {

/// Coding a row costs about as much as scoring it this many times.
constexpr Index kQueriesToScreen = 6;
/// With at least this many queries, keeping the codes adds little to the whole, and later batches
/// reuse them.
constexpr Index kQueriesToKeepCodes = 128;

std::string describe(const char* role, const Array& matrix, Index rows) {
  return fmt::format("{}: {} row{} of {} {} from {}", role, rows, rows == 1 ? "" : "s",
                     matrix.row_length(), matrix.dtype().name(), matrix.name());
}

Names names_in(const Arguments& arguments, const char* option) {
  if (!arguments.has(option)) return nullptr;
  return [all = arguments.get<Texts>(option)](Index i) -> std::string_view { return all.at(i); };
}

class Search final : public Job {
 public:
  Search(Context& context, const Arguments& arguments)
      : context_(context),
        serves_(arguments.holds<std::string>("queries")),
        gallery_(open_gallery(arguments)) {
    const Resources& resources = context.resources();
    // A prepared job has given out its memory before it knows K, so its lists must fit what is
    // left.
    const Index memory = std::min(resources.memory, resources.host_memory);
    list_bytes_ = resources.is_prepared ? std::min(memory, 256 * kMiB) / 32 : memory / 16;
    if (arguments.has("allow")) allow_ = read_mask(arguments.get<Array>("allow"));
    if (arguments.has("labels")) labels_ = read_labels(arguments.get<Array>("labels"), gallery_);
    question_.wanted = read_wanted(arguments, gallery_, list_bytes_);
    if (!resources.is_prepared) question_ = question_in(arguments);
    if (serves_) defaults_ = request_defaults(arguments);

    JobReport& report = context.report();
    report.inputs = {describe("gallery", gallery_.contents().vectors, gallery_.size())};
    if (!resources.is_prepared && !question_.is_self)
      report.inputs.push_back(describe("queries", question_.queries, question_.queries.rows()));
    report.details["metric"] = kMetricNames[std::to_underlying(metric())];
    const Method method = choose_method(arguments.get<std::string>("method"));
    report.method = method == Method::Scan ? "scan" : "screen";
    searcher_.emplace(context, gallery_, allow_, method, question_.wanted);
  }

  void prepare() override {
    // Bad rows must be found before the first answer, and even when no query would find them.
    searcher_->prepare(question_.queries.rows() == 0 || question_.allowed_rows);
  }

  void take(const Arguments& arguments) override {
    if (is_about_gallery(arguments)) {
      upkeep_ = {arguments, change_in(arguments)};
    } else {
      question_ = question_in(arguments);
      searcher_->want(question_.wanted);
    }
  }

  void release() noexcept override {
    question_ = {};
    upkeep_.reset();
  }

  void serve(const Call& call) override {
    const auto check = [&](const Arguments& arguments) {
      if (!is_about_gallery(arguments)) return static_cast<void>(question_in(arguments));
      if (!store_) refuse("only a search with --index can add and remove rows");
      static_cast<void>(change_in(arguments));
    };
    answer_requests(context_, gallery_, defaults_, check, call);
  }

  [[nodiscard]] RowOutputs row_outputs() const override {
    if (question_.gives_pairs) return {{question_.queries}, {{"groups", 0}}};
    if (!question_.width) return {};
    return {{question_.queries}, {{"indices", 0}, {"scores", 0}}};
  }

  void run() override {
    if (upkeep_) return keep_up(upkeep_->first, std::move(upkeep_->second));
    if (store_ && context_.checkpoint() != nullptr) require_same_index_as_checkpoint();
    const Rules rules = question_.rules(gallery_, labels_);
    if (lists_ids()) write_ids("ids");
    if (question_.gives_pairs)
      return write_pairs(context_, gallery_, *searcher_, question_.queries, rules);
    ResultWriter writer(context_, metric(), query_count(), question_.width);
    const auto add = [&](std::span<const Match> matches) {
      if (!question_.is_self || gallery_.removed().empty()) return writer.add(matches);
      for (const Match& match : matches) {
        if (const auto place = gallery_.place_of(match.query))
          writer.add(std::array{Match{*place, match.signed_score, match.row}});
      }
    };
    if (is_symmetric()) {
      search_mirrored(context_, gallery_, *searcher_, question_.queries, rules, add);
    } else {
      searcher_->search(question_.queries, rules, add, [&] { writer.flush(); });
    }
    const Index matches = writer.finish();
    if (context_.is_root() && !context_.resources().is_prepared) advise(matches);
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    if (upkeep_ || query_count() == 0) return;
    const Rules rules = question_.rules(gallery_, labels_);
    if (question_.gives_pairs)
      return check_pairs(gallery_, searcher_->whole(), rules, outputs, sample);
    const Index place = sample.pick(query_count());
    const Index query = question_.is_self ? gallery_.row_at(place) : place;
    const Index dims = gallery_.dims();
    check_matches(
        gallery_, searcher_->whole(), question_.queries.values({query * dims, (query + 1) * dims}),
        rules.from_query(query), matches_in(outputs, metric(), place, !question_.width), sample);
  }

  [[nodiscard]] std::string table_name() const override {
    return serves_ ? "" : (question_.gives_pairs ? "pairs" : "matches");
  }
  [[nodiscard]] bool table_is_needed() const override {
    return gallery_.contents().names != nullptr;
  }
  void present(const Outputs& outputs, Table& table) const override {
    if (question_.gives_pairs) return tabulate_pairs(outputs, gallery_, table);
    tabulate_matches(outputs, !question_.width, question_.is_self, gallery_, table);
  }

 private:
  [[nodiscard]] Metric metric() const { return gallery_.contents().metric; }
  [[nodiscard]] Index query_count() const {
    return question_.is_self ? gallery_.size() : question_.queries.rows();
  }

  /// Whether the outputs have a row for each of the gallery's, whose place may not be its id.
  [[nodiscard]] bool lists_ids() const {
    return question_.is_self && (store_ || gallery_.contents().ids || !gallery_.removed().empty());
  }

  /// Whether to work out each pair once. Only the CPU's engine is spared work by that.
  [[nodiscard]] bool is_symmetric() const {
    return question_.is_self && !question_.width && !allow_ && !question_.allowed_rows &&
           context_.checkpoint() == nullptr && context_.resources().gpu == nullptr;
  }

  Gallery open_gallery(const Arguments& arguments) {
    if (arguments.has("gallery") == arguments.has("index"))
      refuse("give either --gallery ARRAY or --index DIR; see --help");
    const auto& metric = arguments.get<std::string>("metric");
    if (arguments.has("index")) {
      for (const char* name : {"names", "allow", "gallery-ids"}) {
        if (arguments.has(name))
          refuse("--{} does not go with --index, which has its own names and ids; see --allow-ids",
                 name);
      }
      Gallery gallery = store_.emplace(arguments.get<std::string>("index")).open(context_.team());
      if (!arguments.is_default("metric") && metric_named(metric) != gallery.contents().metric)
        refuse("the index was made for --metric {}",
               kMetricNames[std::to_underlying(gallery.contents().metric)]);
      return gallery;
    }
    Array vectors = arguments.get<Array>("gallery");
    // An empty text or .fvecs file does not say how long its rows would be.
    if (vectors.shape() == Shape{0, 0} && arguments.holds<Array>("queries"))
      vectors = vectors.reshaped(
          {0, as_rows(arguments.get<Array>("queries"), 0, "queries").row_length()});
    vectors = as_gallery(vectors);
    Names names = names_in(arguments, "gallery-names");
    if (arguments.has("names") && context_.is_root())
      names = open_names(arguments.get<std::string>("names"), vectors);
    return Gallery::of(
        metric_named(metric), vectors,
        arguments.has("gallery-ids") ? std::optional(arguments.get<Array>("gallery-ids"))
                                     : std::nullopt,
        std::move(names), arguments.has("next-id") ? arguments.get<Index>("next-id") : 0);
  }

  /// The checkpoint's fingerprint reads the manifest a little after the index was opened, so it may
  /// describe a later state than the one that was searched.
  void require_same_index_as_checkpoint() {
    std::vector<char>& searched = context_.state<char>("index manifest");
    if (searched.empty()) searched.assign_range(store_->manifest_text());
    if (!std::ranges::equal(searched, store_->manifest_text()))
      refuse("the index has changed since the checkpoint; remove its folder to start afresh");
  }

  [[nodiscard]] Array read_mask(const Array& mask) const {
    const Index rows = gallery_.rows();
    if (mask.size() != rows || (rows > 0 && mask.squeezed(1).shape().size() > 1)) {
      refuse("{} is {}; --allow needs a 0 or 1 for each of the gallery's {} rows", mask.name(),
             format_shape(mask.shape()), rows);
    }
    return mask.reshaped({rows});
  }

  [[nodiscard]] Question question_in(const Arguments& arguments) const {
    return read_question(arguments, gallery_, labels_.has_value(), list_bytes_, !serves_);
  }

  [[nodiscard]] Method choose_method(const std::string& asked) const {
    const bool can_screen = gallery_.dims() <= kMostScreenedDims;
    if (asked == "screen" && !can_screen)
      refuse("--method screen takes at most {} dimensions; use scan", kMostScreenedDims);
    if (asked == "scan" || !can_screen) return Method::Scan;
    if (asked == "screen" || context_.resources().is_prepared) return Method::Screen;
    // When much of the gallery is wanted, most rows must be scored anyway.
    const bool is_selective =
        question_.has_threshold() || question_.wanted.top * 16 <= gallery_.size();
    const Index queries = question_.queries.rows();
    if (!is_selective || queries < kQueriesToScreen) return Method::Scan;
    const bool keeps_codes = queries >= kQueriesToKeepCodes ||
                             gallery_.contents().vectors.size() <= kMiB ||
                             context_.resources().gpu != nullptr;
    return keeps_codes ? Method::Screen : Method::ScreenInPassing;
  }

  static bool is_about_gallery(const Arguments& arguments) {
    return std::ranges::any_of(std::array{"add", "ids", "add-names", "remove", "save", "describe"},
                               [&](const char* name) { return arguments.has(name); });
  }

  [[nodiscard]] Gallery::Change change_in(const Arguments& arguments) const {
    if ((allow_ || labels_) && !arguments.has("describe"))
      refuse("an index with a mask or labels cannot be changed or saved; filter by ids instead");
    const Names names = names_in(arguments, "add-names");
    Gallery::Change change = gallery_.plan(arguments, names, true);
    if (names && arguments.get<Texts>("add-names").size() != change.ids.size())
      refuse("give one name for each row");
    return change;
  }

  /// Serves a call that changes, saves or describes the gallery, and searches nothing.
  void keep_up(const Arguments& arguments, Gallery::Change change) {
    // So that the change is made on all ranks or none.
    context_.team().barrier();
    write_whole<Index>("ids", {std::ssize(change.ids)}, change.ids);
    gallery_.apply(std::move(change));
    if (serves_ && context_.is_root()) store_->update(context_, gallery_);
    if (arguments.has("save") && context_.is_root())
      save_gallery(context_, gallery_.compacted(), arguments.get<std::string>("save"), true);
    write_whole<Index>("size", {}, std::array{gallery_.size()});
    write_whole<Index>("metric", {}, std::array<Index, 1>{std::to_underlying(metric())});
    const auto detail = arguments.has("describe") ? arguments.get<std::string>("describe") : "size";
    if (detail != "size") write_ids("all ids");
    if (detail == "contents") write_contents();
  }

  /// Writes what a copy of the index needs beside the ids, as for Python's pickle.
  void write_contents() {
    const Gallery left = gallery_.compacted();
    write_copy(context_, "vectors", left.problem_of(Range{0, left.rows()}).gallery);
    write_whole<Index>("next id", {}, std::array{gallery_.contents().next_id});
    if (!left.contents().names) return;
    std::vector<std::uint8_t> text;
    std::vector<Index> ends;
    for (Index row = 0; row < left.rows(); ++row) {
      text.append_range(left.name_of(row));
      ends.push_back(std::ssize(text));
    }
    write_whole<std::uint8_t>("names", {std::ssize(text)}, text);
    write_whole<Index>("name ends", {left.rows()}, ends);
  }

  void write_ids(const char* name) {
    write_copy(context_, name, formula_array<Index>(name, {gallery_.size()}, [&](Index place) {
                 return gallery_.id_of(gallery_.row_at(place));
               }));
  }

  template <class T>
  void write_whole(const char* name, const Shape& shape, std::span<const T> values) {
    context_.declare(name, kDType<T>, shape);
    if (context_.is_root()) context_.write(name, 0, values);
  }

  /// Suggests --metric cosine if a threshold let very many matches through, since one such as 0.8
  /// is usually meant for unit vectors.
  void advise(Index matches) {
    const Array& gallery = gallery_.contents().vectors;
    const double places =
        static_cast<double>(query_count()) *
        static_cast<double>(question_.width ? question_.wanted.top : gallery.rows() / 10);
    const bool is_flooded = matches > 0 && static_cast<double>(matches) >= places;
    if (metric() != Metric::Dot || !question_.has_threshold() || !is_flooded) return;
    const Range shard = context_.shard(searcher_->whole().blocks());
    std::vector<double> scratch;
    for (Index row = shard.begin; row < shard.end; row += ceil_div(shard.size(), 16)) {
      const double length =
          std::sqrt(squared_length(gallery.read({row, row + 1}, scratch).data(), gallery_.dims()));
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
  bool serves_;
  std::optional<Store> store_;
  Gallery gallery_;
  std::optional<Array> allow_;
  /// For each row.
  std::optional<std::vector<Index>> labels_;
  /// The most that one query's list may take.
  Index list_bytes_ = 0;
  /// What requests take from the command line.
  Arguments defaults_;
  std::optional<Searcher> searcher_;
  /// The call under way has one of these two.
  Question question_;
  std::optional<std::pair<Arguments, Gallery::Change>> upkeep_;
};

}  // namespace

std::unique_ptr<Job> make_search(Context& context, const Arguments& arguments) {
  return std::make_unique<Search>(context, arguments);
}

}  // namespace shardrun::search
