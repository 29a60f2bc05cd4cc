#include "search/requests.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shardrun/options.hpp"

namespace shardrun::search {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kBlanks = " \t\r";
constexpr Index kMostQueriesInRequest = Index{1} << 20;

struct Request {
  Array queries;
  /// Whether the line was an array of vectors.
  bool nested = false;
};

std::vector<double> parse_plain(std::string_view line) {
  std::vector<double> values;
  const auto skip_blanks = [&] {
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
  };
  char separator = 0;
  for (skip_blanks(); !line.empty(); skip_blanks()) {
    const std::string_view word = line.substr(0, line.find_first_of(", \t\r"));
    if (!parse_number(word, values.emplace_back())) {
      refuse("value {} is '{}', which is not a number", values.size() - 1, word.substr(0, 40));
    }
    line.remove_prefix(word.size());
    skip_blanks();
    if (line.empty()) break;
    const char next = line.front() == ',' ? ',' : ' ';
    // "0,5 1,5" has decimal commas, not four values.
    if (separator != 0 && next != separator)
      refuse("use commas or blanks between values, not both");
    separator = next;
    if (next == ',') line.remove_prefix(1);
  }
  return values;
}

/// Gathers a request's vectors as they are parsed, so that nothing else of the JSON is ever stored.
class Vectors {
 public:
  explicit Vectors(Index dims) : dims_(dims) {}

  void add_plain(std::string_view line) {
    values = parse_plain(line);
    end_vector();
  }

  void add_json(std::string_view line) {
    using Event = Json::parse_event_t;
    bool has_numbers = false;
    const auto take = [&](int depth, Event event, const Json& value) {
      const bool is_list = event == Event::array_start || event == Event::array_end;
      if (is_list && depth == 1) is_nested = true;
      if (value.is_number() && event == Event::value && depth == 1) has_numbers = true;
      if ((is_list ? depth > 1 : event != Event::value || !value.is_number()) ||
          (is_nested && has_numbers))
        refuse("send an array of numbers, or an array of such arrays");
      if (event == Event::value) values.push_back(value.get<double>());
      if (event == Event::array_end && (depth == 1 || has_numbers)) end_vector();
      return event == Event::array_start || depth == 0;
    };
    if (Json::parse(line, take, false).is_discarded()) refuse("the line is not valid JSON");
    is_nested = !has_numbers;
  }

  std::vector<double> values;
  Index count = 0;
  /// Whether the line was an array of vectors.
  bool is_nested = false;

 private:
  void end_vector() {
    if (const Index length = std::ssize(values) - count * dims_; length != dims_)
      refuse("a query has {} values, and the gallery's rows have {}", length, dims_);
    if (++count > kMostQueriesInRequest)
      refuse("the line has over {} queries; send them on several lines", kMostQueriesInRequest);
  }

  Index dims_;
};

Request parse_request(std::string_view line, const Problem& problem) {
  if (std::ssize(line) > kLongestRequest)
    refuse("the line is over {}; send the queries on several lines", format_size(kLongestRequest));
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  Vectors vectors(problem.dims());
  const std::size_t start = line.find_first_not_of(kBlanks);
  const bool is_json = start != std::string_view::npos && line[start] == '[';
  is_json ? vectors.add_json(line) : vectors.add_plain(line);
  const Array queries = Array::of("the request", {vectors.count, problem.dims()}, vectors.values);
  problem.check_rows<double>(queries, 0, vectors.values);
  return {queries, vectors.is_nested};
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void answer_requests(Context& context, const Problem& problem, const Lines* names,
                     const std::function<MemoryOutputs(const Array& queries)>& search) {
  while (const auto line = context.next_request()) {
    Request request;
    try {
      request = parse_request(*line, problem);
    } catch (const Error& error) {  // Every rank parses the same line, so all come here.
      context.reply(dump({{"error", error.what()}}));
      continue;
    }
    const MemoryOutputs outputs = search(request.queries);
    if (!context.is_root()) continue;
    const auto offsets = outputs.read("offsets").to_vector<Index>();
    const auto rows = outputs.read("indices").to_vector<Index>();
    const auto scores = outputs.read("scores").to_vector<double>();
    Json answer;
    const auto add = [&](const char* key, const auto& value_at) {
      Json lists(request.queries.rows(), Json::array());
      for (std::size_t query = 0; query < lists.size(); ++query) {
        for (Index i = offsets[query]; i < offsets[query + 1]; ++i)
          lists[query].push_back(value_at(i));
      }
      answer[key] = std::move(request.nested ? lists : lists.front());
    };
    add("indices", [&](Index i) { return rows[i]; });
    add("scores", [&](Index i) { return scores[i]; });
    if (names != nullptr) add("names", [&](Index i) { return (*names)[rows[i]]; });
    context.reply(dump(answer));
  }
}

}  // namespace shardrun::search
