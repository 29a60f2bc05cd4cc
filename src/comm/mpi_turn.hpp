// MPI's calls take turns, because the command's watchdog makes some from a thread of its own.
#pragma once

#include <mpi.h>

#include <mutex>
#include <utility>

namespace shardrun {

inline std::timed_mutex mpi_turn;

template <class Function, class... Arguments>
void in_turn(Function* function, Arguments&&... arguments) {
  const std::scoped_lock lock(mpi_turn);
  function(std::forward<Arguments>(arguments)...);
}

inline bool is_complete(MPI_Request& request) {
  int done = 0;
  in_turn(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

}  // namespace shardrun
