#pragma once

#include <span>
#include <string>

#include "shardrun/run.hpp"

namespace shardrun::cli {

/// What the user asked for: a text to print, or a job to run.
struct Command {
  std::string program;
  std::string text;
  const JobEntry* entry = nullptr;
  const JobSpec* spec = nullptr;
  /// As typed: the job's own options.
  Arguments arguments;
  /// Resolved: the options of every job.
  Arguments common;

  [[nodiscard]] bool generates() const { return spec == &entry->generator; }
  [[nodiscard]] std::string out() const;
  [[nodiscard]] Settings settings() const;
};

Command parse_command_line(std::span<const char* const> words, const std::vector<JobEntry>& jobs);

/// `word` as a shell must be given it.
std::string shell_quoted(const std::string& word);

}  // namespace shardrun::cli
