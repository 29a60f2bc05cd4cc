#include <cufft.h>
#include <fftw3.h>

#include <map>
#include <vector>

#include "view.hpp"

using stand_in::require;
using stand_in::view;

namespace {

struct Plan {
  bool allocates = true;
  std::vector<int> lengths;
  int cells = 1;
  int batch = 0;
  char* workspace = nullptr;
  cudaStream_t stream = nullptr;

  [[nodiscard]] std::size_t bytes() const { return sizeof(fftw_complex) * cells * batch; }
};

std::map<cufftHandle, Plan> plans;

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  *handle = plans.empty() ? 1 : plans.rbegin()->first + 1;
  plans[*handle];
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) {
  return plans.erase(plan) == 1 ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates) {
  require(plans.at(plan).batch == 0, "allocation is chosen before the plan is made");
  plans.at(plan).allocates = allocates != 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* n, long long* inembed,
                                long long /*istride*/, long long /*idist*/, long long* onembed,
                                long long /*ostride*/, long long /*odist*/, cufftType type,
                                long long batch, std::size_t* work_size) {
  require(rank >= 1 && rank <= 3 && batch >= 1, "a plan has one to three axes, and a batch");
  require(inembed == nullptr && onembed == nullptr && type == CUFFT_Z2Z,
          "the stand-in knows packed complex doubles");
  Plan& made = plans.at(plan);
  made.lengths.assign(n, n + rank);
  for (const int length : made.lengths) made.cells *= length;
  made.batch = static_cast<int>(batch);
  *work_size = made.bytes();
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void* area) {
  plans.at(plan).workspace = static_cast<char*>(area);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  plans.at(plan).stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleComplex* out,
                         int direction) {
  const Plan& made = plans.at(plan);
  require(in == out, "the stand-in transforms in place");
  if (!made.allocates) view(made.workspace, made.bytes(), made.stream);
  in = out = view(in, made.bytes() / sizeof(*in), made.stream);
  // Both libraries give the direction as the sign of the exponent.
  fftw_plan transform = fftw_plan_many_dft(
      static_cast<int>(made.lengths.size()), made.lengths.data(), made.batch,
      reinterpret_cast<fftw_complex*>(in), nullptr, 1, made.cells,
      reinterpret_cast<fftw_complex*>(out), nullptr, 1, made.cells, direction, FFTW_ESTIMATE);
  fftw_execute(transform);
  fftw_destroy_plan(transform);
  return CUFFT_SUCCESS;
}
