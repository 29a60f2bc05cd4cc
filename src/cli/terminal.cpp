#include "cli/terminal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "cli/launch.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"
#include "runtime/inputs.hpp"

namespace shardrun::cli {
namespace {

constexpr const char* kStandardOutput = "standard output";

}  // namespace

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Terminal::progress(const std::string& stage, double fraction) {
  constexpr int kWidth = 24;
  const double now = watch_.seconds();
  if (stage != stage_) stage_start_ = {now, fraction};
  stage_ = stage;
  if (quiet_ || now < next_progress_) return;
  static const bool on_screen = screen_of(STDERR_FILENO).has_value();
  // A log gets whole lines, ever more rarely.
  next_progress_ = now + (on_screen ? 0.1 : std::clamp(now, 2.0, 60.0));
  std::string bar = fmt::format("{} [{:<{}}] {:3.0f}%", stage,
                                std::string(static_cast<std::size_t>(fraction * kWidth), '#'),
                                kWidth, 100 * fraction);
  if (const double gained = fraction - stage_start_.fraction; gained > 0.01)
    bar += fmt::format(", {:.0f} s left", (now - stage_start_.seconds) * (1 - fraction) / gained);
  std::cerr << (on_screen ? "\r" + bar + "\033[K" : bar + "\n");
  bar_shown_ = on_screen;
}

void Terminal::note(const std::string& line) {
  clear_progress();
  if (!quiet_) std::cerr << printable(line) + '\n';
}

void Terminal::clear_progress() {
  if (bar_shown_) std::cerr << "\r\033[K";
  bar_shown_ = false;
}

std::optional<std::string> Terminal::next_request() {
  clear_progress();
  std::string line;
  std::streambuf& input = *std::cin.rdbuf();
  if (input.sgetc() == EOF) return std::nullopt;
  // One letter past the limit shows that the line is too long.
  for (int letter = 0; (letter = input.sbumpc()) != EOF && letter != '\n';) {
    if (std::ssize(line) <= kLongestRequest) line.push_back(static_cast<char>(letter));
  }
  next_progress_ = watch_.seconds() + 1;
  return line;
}

void Terminal::reply(const std::string& line) {
  clear_progress();
  write_text(stdout, kStandardOutput, line + '\n');
}

void Terminal::print(const std::function<void(Table&)>& fill, char separator) {
  constexpr int kRowsForSummary = 7;
  constexpr int kFewestRows = 10;
  clear_progress();
  if (const auto screen = screen_of(STDOUT_FILENO)) {
    ScreenTable table(std::max(screen->rows - kRowsForSummary, kFewestRows), screen->columns);
    fill(table);
    write_text(stdout, kStandardOutput, table.text());
  } else {
    StreamTable table(stdout, kStandardOutput, separator);
    fill(table);
    table.finish();
  }
}

namespace {

/// The report has the whole lists.
void describe_reading(const Array& array, std::vector<std::string>& lines) {
  constexpr std::size_t kShown = 6;
  const auto& [notes, names, files, doubt, line_of] = array.provenance();
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() ? ": " : "; ") + part; };
  for (std::size_t i = 0; i < files.size() && files.size() > 1; ++i) {
    if (i + 1 < kShown || i + 1 == files.size())
      add(fmt::format("{} has {}", files[i].first, counted(files[i].second, "row")));
    if (i + 1 == kShown && files.size() > kShown)
      add(fmt::format("{} more", files.size() - kShown));
  }
  for (std::size_t i = 0; i < std::min(notes.size(), kShown); ++i) add(notes[i]);
  if (notes.size() > kShown) add(counted(notes.size() - kShown, "more note"));
  if (!text.empty()) lines.push_back(array.name() + text);
}

}  // namespace

void Terminal::summarise(const Report& report, const std::string& folder) {
  clear_progress();
  if (quiet_) return;
  const RankReport& root = report.ranks.front();
  const Seconds& seconds = report.seconds;
  std::vector<std::string> lines = root.job_report.inputs;
  for (const Array& array : arrays_in(report.arguments)) describe_reading(array, lines);
  lines.push_back(fmt::format("{} on {} ({}): {} of {}, method {}", report.job, report.backend,
                              report.backend_reason, counted(report.ranks.size(), "rank"),
                              counted(root.threads, "thread"), root.job_report.method));
  lines.push_back(fmt::format(
      "seconds: load {:.3f}, prepare {:.3f}, run {:.3f}, write {:.3f}", seconds.load,
      seconds.prepare, *std::min_element(seconds.runs.begin(), seconds.runs.end()), seconds.write));
  for (const std::string& note : root.job_report.notes) lines.push_back("note: " + note);
  if (report.checks > 0)
    lines.push_back(counted(report.checks, "sample") + " rechecked on the host");
  if (report.resumed) lines.emplace_back("resumed from the checkpoint");
  if (!folder.empty()) lines.push_back("wrote " + folder);
  for (const std::string& line : lines) std::cerr << printable(line) + '\n';
}

}  // namespace shardrun::cli
