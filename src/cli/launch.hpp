// What mpirun and srun do to a process, and what it must do about that.
#pragma once

#include <mpi.h>

#include <optional>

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

/// Refuses a launch whose tasks did not join one MPI world.
void check_world(int world_size);

struct Screen {
  int rows = 24;
  int columns = 80;
};

/// The terminal on which a standard stream ends up, if it is one.
std::optional<Screen> screen_of(int descriptor);

}  // namespace shardrun::cli
