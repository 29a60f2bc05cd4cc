#include <iostream>

#include "cli/execute.hpp"
#include "cli/launch.hpp"
#include "cli/signals.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"

int main(int argc, char** argv) {
  using namespace shardrun;
  std::ios::sync_with_stdio(false);
  const cli::Launch launch;
  cli::handle_signals();
  Team team(launch.communicator());
  try {
    team.together([&] {
      cli::check_world(team.size());
      const auto command = cli::parse_command_line({argv, static_cast<std::size_t>(argc)});
      if (command.text.empty()) return cli::execute(command, team);
      if (team.is_root()) write_text(stdout, "standard output", command.text);
    });
  } catch (const Error& error) {
    if (team.is_root() && (team.size() > 1 || cli::launcher_rank() == 0)) {
      std::cerr << "shardrun: error: " + printable(error.what()) + '\n';
    }
    return static_cast<int>(error.status());
  }
  return 0;
}
