// JSON Lines: one object on each line, of which one member is read.
#include <nlohmann/json.hpp>

#include "io/formats.hpp"
#include "io/store.hpp"
#include "io/text.hpp"
#include "io/text/cells.hpp"
#include "io/text/text_file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

using JsonValue = nlohmann::json;

constexpr std::size_t kLongestLine = 4 * kMiB;

/// Calls `visit(text, number)` for each line that is not blank.
template <class Visit>
void for_each_line(TextCursor& cursor, const Visit& visit) {
  while (!cursor.rest.empty()) {
    const std::string_view line = trim(take_line(cursor.rest));
    ++cursor.line;
    if (!line.empty()) visit(line, cursor.line);
  }
}

struct Member {
  std::string path;
  std::string key;

  /// Without a key, the line's whole value.
  [[nodiscard]] JsonValue in(std::string_view line, Index number) const {
    if (line.size() > kLongestLine)
      refuse("{}, line {}: it is over {}; save it as Parquet", path, number,
             format_size(kLongestLine));
    JsonValue json = JsonValue::parse(line, nullptr, false);
    if (json.is_discarded())
      refuse(
          "{}, line {}: '{}' is not valid JSON; write one object on each line, with null for NaN",
          path, number, excerpt(line));
    if (key.empty() && !json.is_object()) return json;
    if (!json.contains(key))
      refuse("{0}, line {1}: it has no member '{2}'; choose one as in {0}:NAME", path, number,
             excerpt(key));
    return std::move(json[key]);
  }

  void append_numbers(std::string_view line, Index number, std::vector<double>& values) const {
    const JsonValue found = in(line, number);
    for (const JsonValue& item : found.is_array()
                                     ? std::span(found.get_ref<const JsonValue::array_t&>())
                                     : std::span(&found, 1)) {
      if (!item.is_number() && !item.is_null())
        refuse("{}, line {}: it has a JSON {} where a number belongs", path, number,
               item.type_name());
      values.push_back(item.is_null() ? NAN : item.get<double>());
      if (item.is_number_integer() && is_rounded(item.dump(), values.back()))
        refuse("{}, line {}: float64 would round the integer {}; save it as Parquet or CSV", path,
               number, item.dump());
    }
  }
};

}  // namespace

Array open_json_lines(const std::string& path, const Reading& reading) {
  const auto text = map_text(path);
  const Member member{path, reading.selector};
  std::vector<TextCursor> pages;
  std::vector<Index> first_rows{0};
  std::vector<double> first;
  TextCursor cursor;
  const auto refuse_length = [path](Index line, Index width) {
    refuse("{}, line {}: it does not have {} values, as the first row does", path, line, width);
  };
  for (const std::string_view part : pages_of_lines(text_body(path, text->text()))) {
    cursor.rest = part;
    pages.push_back(cursor);
    first_rows.push_back(first_rows.back());
    for_each_line(cursor, [&](std::string_view line, Index number) {
      if (first_rows.back()++ == 0) member.append_numbers(line, number, first);
      if (first.empty()) refuse("{}, line {}: its vector is empty", path, number);
      if (line.size() < first.size()) refuse_length(number, std::ssize(first));
    });
  }
  const Index width = std::ssize(first);
  const auto decode = [=](Index page, Range rows, const Store& store) {
    std::vector<double> values;
    TextCursor own = pages[page];
    for_each_line(own, [&](std::string_view line, Index number) {
      const Index before = std::ssize(values);
      member.append_numbers(line, number, values);
      if (std::ssize(values) != before + width) refuse_length(number, width);
    });
    store.write(rows.begin * width * kBytes<double>, std::as_bytes(std::span(values)));
  };
  const auto line_of = [=](Index element) {
    Index found = 0;
    TextCursor all{text->text()};
    Index left = element / width;
    for_each_line(all, [&](std::string_view /*line*/, Index number) {
      found = left-- == 0 ? number : found;
    });
    return found;
  };
  return Pages::array_of(
             reading.name_for(path),
             std::make_shared<const Pages>(text, first_rows, width * kBytes<double>, decode), 0,
             Layout::packed(kDType<double>, {first_rows.back(), width}))
      .with({.line_of = line_of});
}

void read_json_texts(const std::string& path, const Reading& reading, const TakeText& take) {
  const auto text = map_text(path);
  TextCursor cursor{text_body(path, text->text())};
  for_each_line(cursor, [&](std::string_view line, Index number) {
    const JsonValue found = Member{path, reading.selector}.in(line, number);
    if (!found.is_primitive())
      refuse("{}, line {}: '{}' is no name", path, number, reading.selector);
    take(found.is_string() ? found.get<std::string>() : found.dump());
  });
}

}  // namespace shardrun
