// What mpirun and srun do to a process, and what it must do about that.
#pragma once

#include <mpi.h>

#include <optional>
#include <string>
#include <vector>

namespace shardrun::cli {

/// MPI, for as long as this lives. A lone process does without it, and starts sooner.
class Launch {
 public:
  Launch();
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  [[nodiscard]] MPI_Comm communicator() const { return started_ ? MPI_COMM_WORLD : MPI_COMM_NULL; }

 private:
  bool started_ = false;
};

/// This process's rank by its launcher's account, known even if MPI does not start.
int launcher_rank();

/// Whether mpirun or srun started this process.
bool is_launched();

/// The nearest ancestor that is mpirun or its daemon; 0 if there is none.
int find_mpirun();

/// The full path of the running program.
std::string own_path();

/// Without PMIx the tasks would not join, and without the rest the others would wait for a dead
/// one.
inline constexpr const char* kSrun = "srun --mpi=pmix --kill-on-bad-exit=1";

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
