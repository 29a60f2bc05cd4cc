#include "search/requests.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "shardrun/options.hpp"

namespace shardrun::search {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kBlanks = " \t\r";
constexpr Index kMostQueriesInRequest = Index{1} << 20;

struct Request {
  Arguments arguments;
  /// Whether the queries were an array of vectors.
  bool is_nested = false;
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
      if ((is_list ? depth > 1 : event != Event::value || !value.is_number() || depth == 0) ||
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

/// Reads a request that is a JSON object, and gives its keys to `request` as a call's options.
void read_object(std::string_view line, Request& request,
                 const std::function<Array(const Json&)>& read_vectors) {
  std::unordered_set<std::string> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 3) refuse("the object is nested too deeply");
    // The parser would keep only the last value.
    if (event == Json::parse_event_t::key && depth == 1 &&
        !keys.insert(value.get<std::string>()).second)
      refuse("the key '{:.40}' comes twice; give it once", value.get<std::string>());
    return true;
  };
  const Json object = Json::parse(line, check, false);
  if (object.is_discarded()) refuse("the line is not valid JSON");
  const bool searches = object.contains("queries");
  if (!searches) request.arguments = {};
  if (!searches && !object.contains("add") && !object.contains("remove"))
    refuse("an object needs queries, add or remove");
  const auto whole = [](const std::string& key, const Json& value) {
    if (const double real = value.is_number_float() ? value.get<double>() : NAN;
        real == std::floor(real) && std::abs(real) < 0x1p53)
      return static_cast<Index>(real);
    if (!value.is_number_integer()) refuse("{} needs whole numbers", key);
    if (value.is_number_unsigned() && !std::in_range<Index>(value.get<std::uint64_t>()))
      refuse("{} needs numbers below 2^63, not {}", key, value.dump());
    return value.get<Index>();
  };
  for (const auto& [key, value] : object.items()) {
    const auto set_wholes = [&](const char* option) {
      std::vector<Index> numbers;
      for (const Json& number : value) numbers.push_back(whole(key, number));
      if (value.is_object()) refuse("{} needs an array", key);
      // A client may narrow the server's filter, but not widen it.
      if (key == "allow" && request.arguments.has(option)) {
        const std::unordered_set<Index> open(
            std::from_range, whole_numbers(request.arguments.get<Array>(option), option));
        std::erase_if(numbers, [&](Index id) { return !open.contains(id); });
      }
      request.arguments.set(
          option,
          Array::of(key, value.is_array() || numbers.empty() ? Shape{std::ssize(numbers)} : Shape{},
                    numbers));
    };
    if (value.is_null()) refuse("{} is null; leave it out", key);
    if (key == (searches ? "queries" : "add")) {
      request.arguments.set(key, read_vectors(value));
    } else if (searches && key == "top") {
      if (whole(key, value) < 1) refuse("top must be at least 1");
      request.arguments.set(key, whole(key, value));
    } else if (searches && key == "threshold") {
      if (!value.is_number()) refuse("threshold needs a number");
      request.arguments.set(key, value.get<double>());
    } else if (searches && (key == "allow" || key == "labels")) {
      set_wholes(key == "allow" ? "allow-ids" : "query-labels");
    } else if (!searches && (key == "ids" || key == "remove")) {
      set_wholes(key.c_str());
    } else if (!searches && key == "names") {
      if (!std::ranges::all_of(value, &Json::is_string) || value.is_object())
        refuse("names needs an array of strings");
      request.arguments.set("add-names", Texts(value.begin(), value.end()));
    } else {
      refuse("'{}' is not a key of this request; there are {}", key.substr(0, 40),
             searches ? "queries, top, threshold, allow and labels" : "add, ids, names and remove");
    }
  }
}

Request parse_request(std::string_view line, const Gallery& gallery, const Arguments& defaults) {
  if (std::ssize(line) > kLongestRequest)
    refuse("the line is over {}; send the queries on several lines", format_size(kLongestRequest));
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  Request request{defaults};
  const auto read_vectors = [&](std::string_view text, bool is_json) {
    Vectors vectors(gallery.dims());
    is_json ? vectors.add_json(text) : vectors.add_plain(text);
    const Array rows = Array::of("the request", {vectors.count, gallery.dims()}, vectors.values);
    gallery.problem_of(Range{}).check_rows<double>(rows, 0, vectors.values);
    request.is_nested = vectors.is_nested;
    return rows;
  };
  const std::string_view start =
      line.substr(std::min(line.find_first_not_of(kBlanks), line.size()));
  if (start.starts_with('{')) {
    read_object(line, request,
                [&](const Json& vectors) { return read_vectors(vectors.dump(), true); });
  } else {
    request.arguments.set("queries", read_vectors(line, start.starts_with('[')));
  }
  return request;
}

Json matches_of(const MemoryOutputs& outputs, const Gallery& gallery, bool is_nested) {
  const auto offsets = outputs.read("offsets").to_vector<Index>();
  const auto ids = outputs.read("indices").to_vector<Index>();
  const auto scores = outputs.read("scores").to_vector<double>();
  Json answer;
  const auto add = [&](const char* key, const auto& value_at) {
    Json lists(offsets.size() - 1, Json::array());
    for (std::size_t query = 0; query < lists.size(); ++query) {
      for (Index i = offsets[query]; i < offsets[query + 1]; ++i)
        lists[query].push_back(value_at(i));
    }
    answer[key] = std::move(is_nested ? lists : lists.front());
  };
  add("indices", [&](Index i) { return ids[i]; });
  add("scores", [&](Index i) { return scores[i]; });
  if (gallery.contents().names)
    add("names", [&](Index i) { return gallery.name_of(gallery.row_of(ids[i]).value_or(0)); });
  return answer;
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Arguments request_defaults(const Arguments& arguments) {
  if (arguments.flag("self") || arguments.flag("pairs")) refuse("give either --queries or --self");
  Arguments defaults;
  for (const char* name : {"top", "threshold", "allow-ids", "query-labels"}) {
    if (arguments.has(name)) defaults.set(name, arguments.values().at(name));
  }
  return defaults;
}

void answer_requests(Context& context, const Gallery& gallery, const Arguments& defaults,
                     const std::function<void(const Arguments&)>& check, const Job::Call& call) {
  while (const auto line = context.next_request()) {
    Request request;
    try {
      request = parse_request(*line, gallery, defaults);
      check(request.arguments);
    } catch (const Error& error) {  // Every rank parses the same line, so all come here.
      context.reply(dump({{"error", error.what()}}));
      continue;
    }
    const MemoryOutputs outputs = call(request.arguments);
    if (!context.is_root()) continue;
    if (request.arguments.has("queries")) {
      context.reply(dump(matches_of(outputs, gallery, request.is_nested)));
    } else {
      context.reply(
          dump({{"ids", outputs.read("ids").to_vector<Index>()}, {"size", gallery.size()}}));
    }
  }
}

}  // namespace shardrun::search
