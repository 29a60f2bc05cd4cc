// One way into every parser that the project wrote. Any outcome but a result or a refusal is a
// fault.
#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "filter/condition.hpp"
#include "io/formats.hpp"
#include "io/records.hpp"
#include "shardrun/lines.hpp"
#include "shardrun/run.hpp"
#include "support/files.hpp"

namespace shardrun::test {

inline constexpr std::array<std::string_view, 16> kParsers{
    "a.npy",   "a.npz",     "a.safetensors", "a.fvecs",  "a.i8bin", "a.csv",
    "a.csv:v", "a.vec",     "a.jsonl:v",     "location", "table",   "names",
    "records", "condition", "option",        "request"};

inline void answer(const std::string& line) {
  struct OneRequest final : Console {
    std::optional<std::string> next_request() override { return std::exchange(line, std::nullopt); }
    std::optional<std::string> line;
  } console;
  console.line = line;
  Team alone;
  MemoryOutputs outputs;
  run_job(find_job("search").job,
          {{"gallery", Array::of("g", {1, 2}, std::vector{1.0, 2.0})}, {"queries", "-"}},
          {.backend = Backend::Cpu, .threads = 1}, alone, outputs, &console);
}

/// Returns whether `bytes` were accepted.
inline bool try_parser(const Folder& folder, std::string_view parser, const std::string& bytes) {
  const auto read_all = [](const Array& array) {
    std::vector<double> scratch;
    array.elements({0, std::min(array.size(), 4 * kKiB)}, scratch);
    array.elements({std::max<Index>(array.size() - 9, 0), array.size()}, scratch);
  };
  try {
    if (parser.starts_with("a.")) {
      folder.write(std::string(parser.substr(0, parser.find(':'))), bytes);
      read_all(Array::open(folder.path(std::string(parser))));
    } else if (parser == "location") {
      // With one file and no folders, so that a mutation reaches nothing else.
      if (bytes.find_first_of("/~*?[") != std::string::npos) return false;
      const std::size_t at = bytes.find("t.csv");
      if (at == std::string::npos) return false;
      const std::string path = folder.write("t.csv", "a,b\n1,2\n3,4.5\n");
      read_all(Array::open(bytes.substr(0, at) + path + bytes.substr(at + 5)));
    } else if (parser == "table") {
      for (const auto& column : open_table(folder.write("table.csv", bytes)))
        read_all(column.second);
    } else if (parser == "names") {
      const Lines lines("names", bytes);
      return lines.size() == 0 || lines[lines.size() - 1].size() <= bytes.size();
    } else if (parser == "records") {
      read_records("records", std::as_bytes(std::span(bytes)));
    } else if (parser == "condition") {
      const filter::Condition condition(
          bytes, {{"x", Array::of("x", {1}, std::vector{1})},
                  {"y", Array::of("y", {1}, std::vector{1.0F})},
                  {"z", Array::of("z", {1}, std::vector<std::uint64_t>{1})}});
    } else if (parser == "option") {
      const Kind kind = std::array{Kind::Integer, Kind::Real, Kind::Size}[bytes.size() % 3];
      return Arguments{{"n", bytes}}.resolve({{"n", kind}}).has("n");
    } else {
      answer(bytes);
    }
  } catch (const Error& error) {
    if (error.status() != Status::BadInput) throw;
    return false;
  }
  return true;
}

}  // namespace shardrun::test
