#include "io/tables.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <charconv>

#include "io/file.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// Quoted, and with an apostrophe before what a spreadsheet would run as a formula.
std::string csv_text(std::string_view text) {
  const bool is_formula = trim(text).find_first_of("=+-@") == 0 || text.starts_with('\t');
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

/// The shortest text that reads back as the same number.
void append_number(std::string& text, const Table::Cell& cell) {
  std::visit(
      [&]<class T>(T value) {
        if constexpr (std::is_arithmetic_v<T>) {
          std::array<char, 32> digits{};
          text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
        }
      },
      cell);
}

}  // namespace

void write_text(std::FILE* stream, const std::string& name, std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stream) != text.size() || std::fflush(stream) != 0) {
    fail("cannot write {}: {}", name, system_message());
  }
}

void StreamTable::header(const std::vector<std::string>& columns) {
  for (const std::string& name : columns) {
    const bool is_plain = separator_ != ',' || name.find_first_of(",\"=+-@") == std::string::npos;
    pending_ += is_plain ? name : csv_text(name);
    pending_ += &name == &columns.back() ? '\n' : separator_;
  }
}

bool StreamTable::row(std::span<const Cell> cells) {
  for (const Cell& cell : cells) {
    if (const auto* text = std::get_if<std::string_view>(&cell)) {
      pending_ += separator_ == ',' ? csv_text(*text) : printable(*text);
    } else {
      append_number(pending_, cell);
    }
    pending_ += &cell == &cells.back() ? '\n' : separator_;
  }
  if (std::ssize(pending_) > 32 * kKiB) finish();
  return true;
}

void StreamTable::finish() {
  write_text(stream_, name_, pending_);
  pending_.clear();
}

bool ScreenTable::row(std::span<const Cell> cells) {
  cut_ = rows_.size() > most_rows_;
  if (cut_) return false;
  auto& shown = rows_.emplace_back();
  for (const Cell& cell : cells) {
    const auto* text = std::get_if<std::string_view>(&cell);
    ends_in_text_ = text != nullptr;
    if (text != nullptr) {
      shown.push_back(printable(*text));
    } else if (const auto* real = std::get_if<double>(&cell)) {
      shown.push_back(fmt::format("{:.9g}", *real));
    } else {
      append_number(shown.emplace_back(), cell);
    }
  }
  return true;
}

std::string ScreenTable::text() const {
  std::vector<std::string> lines(rows_.size());
  const std::size_t columns = rows_.front().size();
  bool cut = cut_;
  for (std::size_t column = 0; column < columns; ++column) {
    std::size_t width = 0;
    for (const auto& cells : rows_) width = std::max(width, cells[column].size());
    if (ends_in_text_ && column + 1 == columns) width = 0;
    if (column > 0 && lines.front().size() + width + 2 > most_width_) {
      cut = true;
      break;
    }
    for (std::size_t i = 0; i < lines.size(); ++i) {
      lines[i] += fmt::format("{}{:>{}}", column > 0 ? "  " : "", rows_[i][column], width);
    }
  }
  return fmt::format("{}\n{}", fmt::join(lines, "\n"),
                     cut ? "... cut to fit the screen; redirect it or use --out for all\n" : "");
}

}  // namespace shardrun
