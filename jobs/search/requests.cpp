#include "search/requests.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shardrun/options.hpp"

#include "search/check.hpp"

namespace shardrun::search {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kBlanks = " \t\r";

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

std::vector<double> numbers_of(const Json& vector) {
  const auto is_number = [](const Json& value) { return value.is_number(); };
  if (!vector.is_array() || !std::all_of(vector.begin(), vector.end(), is_number)) {
    refuse("send an array of numbers, or an array of such arrays");
  }
  return vector.get<std::vector<double>>();
}

Request parse_request(std::string_view line, const Problem& problem) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  std::vector<std::vector<double>> vectors;
  Request request;
  const std::size_t start = line.find_first_not_of(kBlanks);
  if (start == std::string_view::npos || line[start] != '[') {
    vectors.push_back(parse_plain(line));
  } else {
    const Json json = Json::parse(line, nullptr, false);
    if (json.is_discarded()) refuse("the line is not valid JSON");
    request.nested = json.empty() || json.front().is_array();
    if (!request.nested) vectors.push_back(numbers_of(json));
    for (std::size_t i = 0; request.nested && i < json.size(); ++i) {
      vectors.push_back(numbers_of(json[i]));
    }
  }
  std::vector<double> values;
  for (const auto& vector : vectors) {
    if (std::ssize(vector) != problem.dims()) {
      refuse("a query has {} values, and the gallery's rows have {}", vector.size(),
             problem.dims());
    }
    values.insert(values.end(), vector.begin(), vector.end());
  }
  request.queries = Array::of("the request", {std::ssize(vectors), problem.dims()}, values);
  problem.check_rows<double>(request.queries, 0, values);
  return request;
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void answer_requests(Context& context, const Problem& problem, Engine& engine, const Lines* names) {
  // There are no outputs to check afterwards, so a card's first answer is checked before it goes.
  bool checks = context.resources().gpu != nullptr && context.is_root();
  while (const auto line = context.next_request()) {
    Request request;
    try {
      request = parse_request(*line, problem);
    } catch (const Error& error) {  // Every rank parses the same line, so all come here.
      context.reply(dump({{"error", error.what()}}));
      continue;
    }
    Json indices(request.queries.rows(), Json::array());
    Json scores = indices;
    Json found_names = indices;
    search_all(context, problem, engine, request.queries, false,
               [&](std::span<const Match> matches) {
                 for (const Match& match : matches) {
                   indices[match.query].push_back(match.row);
                   scores[match.query].push_back(oriented(problem.metric, match.merit));
                   if (names != nullptr) found_names[match.query].push_back((*names)[match.row]);
                 }
               });
    // The codes are of the rows as they were, and the scores of the rows as they are.
    context.team().together([&] {
      problem.gallery.require_unchanged();
      if (problem.allow) problem.allow->require_unchanged();
    });
    if (checks && request.queries.rows() > 0) {
      const auto match = [&](Index i) {
        return Match{0, oriented(problem.metric, scores[0][i]), indices[0][i]};
      };
      Sample sample(0);
      check_matches(problem, request.queries.values({0, problem.dims()}), std::nullopt,
                    std::ssize(indices[0]), match, sample);
      checks = false;
    }
    Json answer;
    const auto add = [&](const char* key, Json& lists) {
      answer[key] = std::move(request.nested ? lists : lists.front());
    };
    add("indices", indices);
    add("scores", scores);
    if (names != nullptr) add("names", found_names);
    context.reply(dump(answer));
  }
}

}  // namespace shardrun::search
