#include "search/question.hpp"

namespace shardrun::search {
namespace {

constexpr Index kDefaultTop = 10;
/// Padding is written out, so an absurd K would fill the disk with it.
constexpr double kMostPadding = 0x1p32;

std::optional<Index> top_in(const Arguments& arguments) {
  if (arguments.has("top")) return arguments.get<Index>("top");
  return arguments.has("threshold") ? std::nullopt : std::optional(kDefaultTop);
}

Array read_queries(const Array& given, const Gallery& gallery) {
  const Index dims = gallery.dims();
  Array queries = as_rows(given, dims, "queries");
  // An empty text or .fvecs file does not say how long its rows would be.
  if (queries.shape() == Shape{0, 0}) return queries.reshaped({0, dims});
  if (queries.row_length() == dims) return queries;
  const bool is_turned = queries.rows() == dims || gallery.size() == queries.row_length();
  refuse(
      "the queries in {} are {} and the gallery in {} is {}; {}", queries.name(),
      format_shape(queries.shape()), gallery.contents().vectors.name(),
      format_shape({gallery.size(), dims}),
      is_turned ? "transpose one so that each row is a vector" : "their rows must be equally long");
}

/// An id that no row has allows nothing, since a list may be older than the last removal.
std::vector<Index> rows_with(const Array& ids, const Gallery& gallery) {
  std::vector<Index> rows;
  for (const Index id : whole_numbers(ids, "allow-ids")) {
    if (const auto row = gallery.row_of(id)) rows.push_back(*row);
  }
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

std::vector<Index> labels_for(const Array& given, const char* option, Index count,
                              const char* what) {
  std::vector<Index> labels = whole_numbers(given.spread_over({count}), option);
  if (std::ssize(labels) != count)
    refuse("{} has {} labels; --{} needs one for each of the {} {}", given.name(), labels.size(),
           option, count, what);
  return labels;
}

}  // namespace

Rules Question::rules(const Gallery& gallery,
                      const std::optional<std::vector<Index>>& labels) const {
  const std::vector<Index>& listed = allowed_rows ? *allowed_rows : gallery.removed();
  Rules rules{listed.data(), std::ssize(listed), allowed_rows.has_value()};
  if (labels) {
    rules.labels = labels->data();
    rules.query_labels = is_self ? labels->data() : query_labels.data();
  }
  if (is_self) rules.own_row = 0;
  return rules;
}

Wanted read_wanted(const Arguments& arguments, const Gallery& gallery, Index list_bytes) {
  Wanted wanted;
  if (arguments.has("threshold"))
    wanted.least_score = oriented(gallery.contents().metric, arguments.get<double>("threshold"));
  if (const auto top = top_in(arguments)) {
    wanted.top = std::clamp<Index>(gallery.size(), 1, *top);
    // Lists too long to hold and merge are collected instead, which spills to disk.
    if (wanted.top * kBytes<Match> <= list_bytes) wanted.keep = wanted.top;
  }
  return wanted;
}

Question read_question(const Arguments& arguments, const Gallery& gallery, bool has_labels,
                       Index list_bytes, bool pads) {
  Question question;
  question.is_self = arguments.flag("self");
  question.gives_pairs = arguments.flag("pairs");
  if (question.is_self == arguments.has("queries")) refuse("give either --queries or --self");
  if (arguments.holds<std::string>("queries"))
    refuse("only the command reads standard input; give an array");
  if (question.gives_pairs && (!question.is_self || top_in(arguments)))
    refuse("--pairs goes with --self and --threshold, and without --top");
  question.queries = question.is_self
                         ? gallery.problem_of(Range{0, gallery.rows()}).gallery.on_host()
                         : read_queries(arguments.get<Array>("queries"), gallery);
  question.wanted = read_wanted(arguments, gallery, list_bytes);
  if (pads) question.width = top_in(arguments);
  const Index padding = question.width.value_or(0) - gallery.size();
  if (static_cast<double>(padding) * static_cast<double>(question.queries.rows()) > kMostPadding) {
    refuse("--top {} would pad the outputs with over 2^32 empty places; the gallery has {} rows",
           padding + gallery.size(), gallery.size());
  }
  if (arguments.has("allow-ids"))
    question.allowed_rows = rows_with(arguments.get<Array>("allow-ids"), gallery);
  if (arguments.has("query-labels") != (has_labels && !question.is_self))
    refuse("--labels and --query-labels go together, except that --self takes --labels alone");
  if (arguments.has("query-labels"))
    question.query_labels = labels_for(arguments.get<Array>("query-labels"), "query-labels",
                                       question.queries.rows(), "queries");
  return question;
}

std::vector<Index> read_labels(const Array& given, const Gallery& gallery) {
  std::vector<Index> labels = labels_for(given, "labels", gallery.size(), "rows");
  labels.resize(gallery.rows());
  for (Index place = gallery.size() - 1; place >= 0; --place)
    labels[gallery.row_at(place)] = labels[place];
  return labels;
}

}  // namespace shardrun::search
