// What mpirun and srun do to a process, and what it must do about that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/launcher.hpp"
#include "cli/watchdog.hpp"

namespace shardrun::cli {

/// MPI, for as long as this lives. A lone process does without it, and starts sooner.
class Launch {
 public:
  explicit Launch(double rank_timeout);
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  /// Collective: a new transport among all ranks; null for a lone process.
  [[nodiscard]] std::unique_ptr<Transport> connect() const {
    return world_ ? world_->first(world_->size()) : nullptr;
  }

 private:
  std::unique_ptr<Transport> world_;
  std::optional<Watchdog> watchdog_;
};

/// Empty unless mpirun's binding leaves most of the host's cores idle.
std::string binding_advice();

/// srun copies its input to every task, and stalls once one of them stops reading.
void discard_standard_input();

/// The full path of the running program.
std::string own_path();

/// The start of an srun command. Without an MPI plugin the tasks would not join, and without
/// --kill-on-bad-exit they would wait for one that has died.
std::string srun_with(const std::string& plugin);

/// Replaces this process by a launcher that runs the program with these arguments: srun within a
/// Slurm allocation, and otherwise mpirun.
[[noreturn]] void relaunch(int ranks, const std::vector<std::string>& words);

/// Refuses a launch whose tasks did not join one MPI world.
void check_world(int world_size);

struct Screen {
  int rows = 24;
  int columns = 80;
};

/// The terminal on which a standard stream ends up, if it is one.
std::optional<Screen> screen_of(int descriptor);

}  // namespace shardrun::cli
