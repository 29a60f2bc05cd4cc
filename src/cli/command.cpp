#include "shardrun/command.hpp"

#include <algorithm>
#include <iostream>

#include "cli/execute.hpp"
#include "cli/launch.hpp"
#include "cli/signals.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"

namespace shardrun {

int command_main(int argc, char** argv, const std::vector<JobEntry>& jobs) {
  std::ios::sync_with_stdio(false);
  // Before MPI starts, which takes long enough for a signal to arrive.
  const auto is_checkpoint = [](std::string_view word) { return word.starts_with("--checkpoint"); };
  cli::handle_signals(std::any_of(argv, argv + argc, is_checkpoint));
  const cli::Launch launch;
  Team team(launch.communicator());
  try {
    team.together([&] {
      cli::check_world(team.size());
      const auto command = cli::parse_command_line({argv, static_cast<std::size_t>(argc)}, jobs);
      if (command.text.empty()) return cli::execute(command, team);
      if (team.is_root()) write_text(stdout, "standard output", command.text);
    });
  } catch (const Error& error) {
    if (team.is_root() && (team.size() > 1 || cli::launcher_rank() == 0)) {
      const char* kind = error.status() == Status::Stopped ? "" : "error: ";
      std::cerr << fmt::format("shardrun: {}{}\n", kind, printable(error.what()));
    }
    return cli::settle_status(static_cast<int>(error.status()));
  }
  return cli::settle_status(0);
}

}  // namespace shardrun
