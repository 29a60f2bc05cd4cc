#include "shardrun/command.hpp"

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "cli/execute.hpp"
#include "cli/launch.hpp"
#include "cli/signals.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"

namespace shardrun {

namespace {

int report_error(const Error& error, bool prints) {
  cli::yield_to_signal();
  const char* kind = error.status() == Status::Stopped ? "" : "error: ";
  if (prints) std::cerr << fmt::format("shardrun: {}{}\n", kind, printable(error.what()));
  return cli::settle_status(static_cast<int>(error.status()));
}

}  // namespace

int command_main(int argc, char** argv, const std::vector<JobEntry>& jobs) {
  std::ios::sync_with_stdio(false);
  // Before MPI starts, which takes long enough for a signal to arrive.
  const auto is_checkpoint = [](std::string_view word) { return word.starts_with("--checkpoint"); };
  cli::handle_signals(std::any_of(argv, argv + argc, is_checkpoint));
  const std::vector<std::string> words(argv + 1, argv + argc);
  // Help needs no other task, and a mistake is reported below, once for all of them.
  cli::Command command;
  std::exception_ptr mistake;
  try {
    command = cli::parse_command_line(std::filesystem::path(argv[0]).filename(), words, jobs);
    if (!command.text.empty()) {
      if (cli::own_tasks().rank == 0) write_text(stdout, "standard output", command.text);
      return 0;
    }
  } catch (const std::exception&) {
    mistake = std::current_exception();
  }
  const Index rank_timeout = command.common.has("rank-timeout")
                                 ? command.common.get<Index>("rank-timeout")
                                 : cli::kRankTimeout;
  std::optional<cli::Launch> launch;
  try {
    launch.emplace(static_cast<double>(rank_timeout));
  } catch (const Error& error) {
    return report_error(error, true);
  }
  Team team(launch->connect());
  try {
    team.together([&] {
      cli::check_world(team.size());
      if (mistake) std::rethrow_exception(mistake);
      if (command.tool != nullptr) {
        command.tool->run({command.program, jobs, command.arguments.resolve(command.spec->options),
                           command.rest, words},
                          team);
      } else {
        cli::execute(command, team);
      }
    });
  } catch (const Error& error) {
    return report_error(error, team.is_root() && (team.size() > 1 || cli::own_tasks().rank == 0));
  }
  return cli::settle_status(0);
}

}  // namespace shardrun
