#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "shardrun/outputs.hpp"

namespace shardrun {

/// Writes all of `text` and flushes it, or throws.
void write_text(std::FILE* stream, const std::string& name, std::string_view text);

/// Writes rows as they come. Numbers round-trip.
class StreamTable final : public Table {
 public:
  /// With ',' the text is CSV, and with '\t' it is plain lines for pipes.
  StreamTable(std::FILE* stream, std::string name, char separator)
      : stream_(stream), name_(std::move(name)), separator_(separator) {}

  void header(const std::vector<std::string>& columns) override;
  bool row(std::span<const Cell> cells) override;
  void finish();

 private:
  std::FILE* stream_;
  std::string name_;
  char separator_;
  std::string pending_;
};

/// Lines up as much of a table as fits on a screen.
class ScreenTable final : public Table {
 public:
  ScreenTable(std::size_t most_rows, std::size_t most_width)
      : most_rows_(most_rows), most_width_(most_width) {}

  void header(const std::vector<std::string>& columns) override { rows_ = {columns}; }
  bool row(std::span<const Cell> cells) override;
  [[nodiscard]] std::string text() const;

 private:
  std::size_t most_rows_;
  std::size_t most_width_;
  std::vector<std::vector<std::string>> rows_;
  bool ends_in_text_ = false;
  bool cut_ = false;
};

}  // namespace shardrun
