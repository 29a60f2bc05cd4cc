// The commands that are not jobs.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "shardrun/job.hpp"

namespace shardrun::cli {

struct ToolCall {
  std::string program;
  const std::vector<JobEntry>& jobs;
  /// Checked and typed, with the defaults filled in.
  Arguments arguments;
  /// The words after `--`.
  std::vector<std::string> rest;
  /// Every word after the program's name.
  std::vector<std::string> words;
};

struct Tool {
  /// Its name, help and options.
  JobSpec spec;
  /// Collective.
  std::function<void(const ToolCall&, Team&)> run;
};

Tool index_tool();
Tool doctor_tool();
Tool slurm_tool();
Tool scale_tool();

}  // namespace shardrun::cli
