// Whether a launcher started this process, and as which of how many tasks.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace shardrun::cli {

enum class Launcher : std::uint8_t { None, OpenMpi, Hydra, Slurm, Unknown };

struct Tasks {
  Launcher launcher = Launcher::None;
  /// The world that MPI must see. 0 if the launcher does not say.
  int count = 1;
  int rank = 0;
  /// Whether MPI must be started.
  bool joins = false;
  /// For a launcher that does not give the count: whether a world of one would be a mistake.
  bool are_several = false;

  bool operator==(const Tasks&) const = default;
};

/// Null for a variable that is not set.
using Environment = std::function<const char*(const char*)>;

/// An outer launch leaves its variables behind, so only those of the nearest launcher among the
/// `ancestors` count. With none in sight, as in a container, the largest claim counts.
Tasks decide_tasks(const Environment& environment, const std::vector<std::string>& ancestors);

/// `decide_tasks` for this process.
const Tasks& own_tasks();

/// The nearest ancestor that is mpirun or its daemon; 0 if there is none.
int find_mpirun();

}  // namespace shardrun::cli
