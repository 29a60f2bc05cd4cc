// MPI's calls take turns, because the watchdog and the shard server make some from their threads.
#pragma once

#include <mutex>
#include <utility>

namespace shardrun {

inline std::recursive_timed_mutex mpi_turn;

template <class Function, class... Arguments>
void in_turn(Function* function, Arguments&&... arguments) {
  const std::scoped_lock lock(mpi_turn);
  function(std::forward<Arguments>(arguments)...);
}

}  // namespace shardrun
