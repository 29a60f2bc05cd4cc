// Non-blocking NCCL over MPI_COMM_WORLD.
#include <mpi.h>
#include <nccl.h>

#include <vector>

#include "stand_in/card_memory.hpp"

using stand_in::is_on_card;
using stand_in::require;

struct ncclComm {
  bool in_progress = true;
  std::vector<MPI_Request> requests;
};

namespace {

constexpr int kTag = 77;
constexpr char kIdMark = 'N';

MPI_Request* new_request(ncclComm_t comm, const void* buffer, std::size_t bytes) {
  require(!comm->in_progress, "a non-blocking communicator is used only once it reports success");
  require(is_on_card(buffer, bytes), "NCCL's buffers lie in card memory");
  return &comm->requests.emplace_back();
}

std::size_t size_of(std::size_t count, ncclDataType_t type) {
  require(type == ncclUint8 || type == ncclFloat64, "the stand-in knows bytes and doubles");
  return type == ncclUint8 ? count : count * sizeof(double);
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

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int /*ranks*/, ncclUniqueId id, int /*rank*/,
                                    ncclConfig_t* config) {
  require(id.internal[NCCL_UNIQUE_ID_BYTES - 1] == kIdMark, "every rank has the root's id");
  require(config->blocking == 0, "initialisation cannot block");
  *comm = new ncclComm;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  int done = 0;
  MPI_Testall(static_cast<int>(comm->requests.size()), comm->requests.data(), &done,
              MPI_STATUSES_IGNORE);
  if (done != 0) comm->requests.clear();
  *state = comm->in_progress || done == 0 ? ncclInProgress : ncclSuccess;
  comm->in_progress = false;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* buffer, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t /*stream*/) {
  const std::size_t bytes = size_of(count, type);
  MPI_Isend(buffer, static_cast<int>(bytes), MPI_BYTE, peer, kTag, MPI_COMM_WORLD,
            new_request(comm, buffer, bytes));
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* buffer, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t /*stream*/) {
  const std::size_t bytes = size_of(count, type);
  MPI_Irecv(buffer, static_cast<int>(bytes), MPI_BYTE, peer, kTag, MPI_COMM_WORLD,
            new_request(comm, buffer, bytes));
  return ncclSuccess;
}

ncclResult_t ncclReduce(const void* sent, void* received, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t /*stream*/) {
  require(sent == received && type == ncclFloat64 && operation == ncclSum,
          "the stand-in sums doubles in place");
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Ireduce(rank == root ? MPI_IN_PLACE : sent, rank == root ? received : nullptr,
              static_cast<int>(count), MPI_DOUBLE, MPI_SUM, root, MPI_COMM_WORLD,
              new_request(comm, sent, size_of(count, type)));
  return ncclSuccess;
}
