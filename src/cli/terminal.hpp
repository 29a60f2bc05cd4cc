#pragma once

#include <optional>
#include <string>

#include "runtime/stopwatch.hpp"
#include "shardrun/run.hpp"

namespace shardrun::cli {

/// "1 rank", "2 ranks".
std::string counted(std::size_t count, const char* noun);

/// The standard streams, as the root uses them.
class Terminal final : public Console {
 public:
  explicit Terminal(bool quiet) : quiet_(quiet) {}
  ~Terminal() override { clear_progress(); }

  void progress(const std::string& stage, double fraction) override;
  void note(const std::string& line) override;
  std::optional<std::string> next_request() override;
  void reply(const std::string& line) override;

  /// Prints the table that `fill` makes: cut to fit on a screen, and whole anywhere else.
  void print(const std::function<void(Table&)>& fill, char separator);
  void summarise(const Report& report, const std::string& folder);

 private:
  void clear_progress();

  bool quiet_;
  bool bar_shown_ = false;
  Stopwatch watch_;
  double next_progress_ = 1;
  std::string stage_;
  struct {
    double seconds;
    double fraction;
  } stage_start_{};
};

}  // namespace shardrun::cli
