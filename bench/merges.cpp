// Prints the simulated microseconds of each kind of merge, by Team's own code, under SimGrid's
// SMPI.
#include <mpi.h>
#include <unistd.h>

#include <cstdio>

#include "comm/backoff.hpp"
#include "shardrun/team.hpp"

namespace shardrun {

/// In simulated time, where a rank looks for its messages every two microseconds.
void Backoff::pause(
    bool /*is_busy*/) const {  // NOLINT(readability-convert-member-functions-to-static)
  usleep(2);
}

/// The module is part of this program.
const Mpi& mpi() {
  return *shardrun_mpi();
}

namespace {

/// From the first rank's start, after a barrier, to the last rank's end.
void time_merge(Team& team, const std::function<void()>& merge) {
  team.barrier();
  const double start = MPI_Wtime();
  merge();
  const double end = MPI_Wtime();
  const double seconds = team.max(end) - team.min(start);
  if (team.is_root()) std::printf(" %.0f |", 1e6 * seconds);
}

void time_merges() {
  Team team(MPI_COMM_WORLD);
  const auto keep = [](auto& /*into*/, const auto& /*other*/) {};
  if (team.is_root()) std::printf("| %d |", team.size());
  time_merge(team, [&] { team.barrier(); });
  time_merge(team, [&] {
    std::vector<char> request(2500);
    std::vector<char> best(24UL * 10);
    team.broadcast(request);
    team.reduce(best, keep);
  });
  time_merge(team, [&] {
    std::vector<char> best(24UL * 10 * 1000);
    team.reduce(best, keep);
  });
  time_merge(team, [&] {
    std::vector<double> angles(100'000);
    team.all_reduce(angles, keep);
  });
  if (team.is_root()) std::printf("\n");
}

}  // namespace
}  // namespace shardrun

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  MPI_Init(&argc, &argv);
  shardrun::time_merges();
  MPI_Finalize();
}
