#include "cuda/solver.hpp"

namespace shardrun::cuda {
namespace {

void check_solver(cusolverStatus_t status, const char* action) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail("cuSOLVER could not {}: status {}; run `shardrun doctor`", action,
         static_cast<int>(status));
}

}  // namespace

Solver::Solver(Device& device) : device_(device) {
  check_solver(cusolverDnCreate(&handle_), "start");
  check_solver(cusolverDnSetStream(handle_, device.stream()), "take a stream");
}

void Solver::potrf(double* matrices, Index dims, Index count, int* failures) const {
  // To cuSOLVER our rows are columns, so our lower triangle is its upper one.
  constexpr cublasFillMode_t kTriangle = CUBLAS_FILL_MODE_UPPER;
  const auto n = static_cast<int>(dims);

  if (count > 1) {
    const auto addresses = addresses_of(device_, matrices, dims * dims, count);
    check_solver(cusolverDnDpotrfBatched(handle_, kTriangle, n, addresses.data(), n, failures,
                                         static_cast<int>(count)),
                 "factorise a batch");
  } else {
    int length = 0;
    check_solver(cusolverDnDpotrf_bufferSize(handle_, kTriangle, n, matrices, n, &length),
                 "size its workspace");
    const DeviceArray<double> workspace(device_, length);
    check_solver(
        cusolverDnDpotrf(handle_, kTriangle, n, matrices, n, workspace.data(), length, failures),
        "factorise a matrix");
  }
}

DeviceArray<double*> addresses_of(Device& device, double* first, Index stride, Index count) {
  std::vector<double*> addresses(count);
  for (Index i = 0; i < count; ++i) addresses[i] = first + i * stride;
  return to_device<double*>(device, addresses);
}

}  // namespace shardrun::cuda
