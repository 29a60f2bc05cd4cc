#pragma once

#include <span>
#include <string>

#include "cli/tool.hpp"
#include "shardrun/run.hpp"

namespace shardrun::cli {

/// The default of --rank-timeout, in seconds.
inline constexpr int kRankTimeout = 300;

/// What the user asked for: a text to print, a tool, or a job to run.
struct Command {
  std::string program;
  std::string text;
  const JobEntry* entry = nullptr;
  const Tool* tool = nullptr;
  /// A tool's words after `--`.
  std::vector<std::string> rest;
  const JobSpec* spec = nullptr;
  /// As typed: the job's or tool's own options.
  Arguments arguments;
  /// Resolved: the options of every job.
  Arguments common;

  [[nodiscard]] bool generates() const { return entry != nullptr && spec == &entry->generator; }
  [[nodiscard]] std::string out() const;
  /// Whether the option was given as `-`, for requests on standard input.
  [[nodiscard]] bool reads_requests_for(const Option& option) const {
    return option.takes_requests && arguments.holds<std::string>(option.name) &&
           arguments.get<std::string>(option.name) == "-";
  }
};

Command parse_command_line(const std::string& program, std::span<const std::string> words,
                           const std::vector<JobEntry>& jobs);

/// Those of every job's options that have these names.
std::vector<Option> common_options(const std::vector<std::string>& names);
/// From such options, once resolved.
Settings settings_of(const Arguments& common);

/// The files that a job's options name.
std::vector<std::string> input_files(const Command& command);

/// `word` as a shell must be given it.
std::string shell_quoted(const std::string& word);

}  // namespace shardrun::cli
