// Preloaded, this lists the messages of each rank's main thread in a file under $MESSAGE_TRACE.
#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <format>
#include <fstream>

namespace {

void trace(const char* event, int peer, int tag, int count) {
  if (gettid() != getpid()) return;  // The watchdog's.
  static std::ofstream log(
      std::format("{}/{}", std::getenv("MESSAGE_TRACE"), std::getenv("OMPI_COMM_WORLD_RANK")));
  log << std::format("{} {} {} {}\n", event, peer, tag, count) << std::flush;
}

}  // namespace

// NOLINTBEGIN(bugprone-exception-escape, readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  trace("send", to, tag, count);
  return PMPI_Isend(data, count, type, to, tag, ranks, request);
}

int MPI_Issend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
               MPI_Request* request) {
  trace("send", to, tag, count);
  return PMPI_Issend(data, count, type, to, tag, ranks, request);
}

int MPI_Irecv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  trace("receive", from, tag, count);
  return PMPI_Irecv(data, count, type, from, tag, ranks, request);
}

int MPI_Iallreduce(const void* sent, void* received, int count, MPI_Datatype type, MPI_Op operation,
                   MPI_Comm ranks, MPI_Request* request) {
  trace("collective", 0, 0, count);
  return PMPI_Iallreduce(sent, received, count, type, operation, ranks, request);
}
// NOLINTEND(bugprone-exception-escape, readability-inconsistent-declaration-parameter-name)
