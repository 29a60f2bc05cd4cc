// Non-blocking NCCL over the first ranks of MPI_COMM_WORLD.
//
// STAND_IN_NCCL_FAULT makes the last rank fail: `start` in its initialisation, and `send` when it
// enqueues more than a byte.
#include <mpi.h>
#include <nccl.h>

#include <chrono>
#include <string_view>
#include <thread>
#include <vector>

#include "comm/mpi/turn.hpp"
#include "view.hpp"

using stand_in::require;
using stand_in::view;

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name
  MPI_Comm ranks = MPI_COMM_NULL;
  int rank = 0;
  bool is_last = false;
  bool in_progress = true;
  std::vector<MPI_Request> requests;
};

namespace {

constexpr char kIdMark = 'N';
int open_groups = 0;

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("STAND_IN_NCCL_FAULT");
  return fault != nullptr && name == fault;
}

MPI_Request* new_request(ncclComm_t comm) {
  require(!comm->in_progress, "a non-blocking communicator is used only once it reports success");
  return &comm->requests.emplace_back();
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) {
  return "stand-in error";
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  id->internal[NCCL_UNIQUE_ID_BYTES - 1] = kIdMark;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(id.internal[NCCL_UNIQUE_ID_BYTES - 1] == kIdMark, "every rank has the root's id");
  require(config->blocking == 0, "initialisation cannot block");
  *comm = new ncclComm{MPI_COMM_NULL, rank, rank == ranks - 1, true, {}};
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group first = MPI_GROUP_NULL;
  int range[1][3] = {{0, ranks - 1, 1}};
  shardrun::in_turn(MPI_Comm_group, MPI_COMM_WORLD, &world);
  shardrun::in_turn(MPI_Group_range_incl, world, 1, range, &first);
  shardrun::in_turn(MPI_Comm_create_group, MPI_COMM_WORLD, first, 0, &(*comm)->ranks);
  shardrun::in_turn(MPI_Group_free, &first);
  shardrun::in_turn(MPI_Group_free, &world);
  return ncclInProgress;
}

/// Like the real one, it waits for the node's other ranks to abort too.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  using namespace std::chrono_literals;
  require(open_groups == 0, "every group is ended");
  for (MPI_Request& request : comm->requests) {
    if (request == MPI_REQUEST_NULL) continue;
    shardrun::in_turn(MPI_Cancel, &request);
    shardrun::in_turn(MPI_Request_free, &request);
  }
  MPI_Request meeting = MPI_REQUEST_NULL;
  shardrun::in_turn(MPI_Ibarrier, comm->ranks, &meeting);
  const auto limit = std::chrono::steady_clock::now() + 60s;
  for (int met = 0; met == 0; std::this_thread::sleep_for(100us)) {
    shardrun::in_turn(MPI_Test, &meeting, &met, MPI_STATUS_IGNORE);
    require(std::chrono::steady_clock::now() < limit, "ranks abort together, or they hang");
  }
  shardrun::in_turn(MPI_Comm_free, &comm->ranks);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (has_fault("start")) {
    *state = comm->is_last ? ncclSystemError : ncclInProgress;
    return ncclSuccess;
  }
  int done = 0;
  shardrun::in_turn(MPI_Testall, static_cast<int>(comm->requests.size()), comm->requests.data(),
                    &done, MPI_STATUSES_IGNORE);
  if (done != 0) comm->requests.clear();
  *state = comm->in_progress || done == 0 ? ncclInProgress : ncclSuccess;
  comm->in_progress = false;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(--open_groups >= 0, "only an open group is ended");
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* buffer, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclUint8, "the stand-in sends bytes");
  if (has_fault("send") && comm->is_last && count > 1) return ncclSystemError;
  shardrun::in_turn(MPI_Isend, view(static_cast<const char*>(buffer), count, stream),
                    static_cast<int>(count), MPI_BYTE, peer, 0, comm->ranks, new_request(comm));
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* buffer, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclUint8, "the stand-in receives bytes");
  shardrun::in_turn(MPI_Irecv, view(static_cast<char*>(buffer), count, stream),
                    static_cast<int>(count), MPI_BYTE, peer, 0, comm->ranks, new_request(comm));
  return ncclSuccess;
}

ncclResult_t ncclReduce(const void* sent, void* received, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream) {
  require(sent == received && type == ncclFloat64 && operation == ncclSum,
          "the stand-in sums doubles in place");
  double* values = count == 0 ? nullptr : view(static_cast<double*>(received), count, stream);
  const bool is_root = comm->rank == root;
  shardrun::in_turn(MPI_Ireduce, is_root ? MPI_IN_PLACE : values, is_root ? values : nullptr,
                    static_cast<int>(count), MPI_DOUBLE, MPI_SUM, root, comm->ranks,
                    new_request(comm));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sent, void* received, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  require(sent == received && type == ncclFloat64 && operation == ncclMax,
          "the stand-in finds the largest doubles in place");
  shardrun::in_turn(MPI_Iallreduce, MPI_IN_PLACE,
                    view(static_cast<double*>(received), count, stream), static_cast<int>(count),
                    MPI_DOUBLE, MPI_MAX, comm->ranks, new_request(comm));
  return ncclSuccess;
}
