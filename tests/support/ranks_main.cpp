// Usage: mpirun -n RANKS rank_tests cpu|cuda [GoogleTest's options]
#include <gtest/gtest.h>

#include <iostream>

#include "runtime/placement.hpp"
#include "support/jobs.hpp"

namespace {

using namespace shardrun;

int run_tests(Team& team, Backend backend) {
  test::world() = {&team, backend};
  if (backend == Backend::Cuda && std::getenv("SHARDRUN_CUDA_MODULE") == nullptr) {
    bool has_gpu = false;
    with_placement(team, {}, true, [&](const Placement& placement) {
      has_gpu = placement.gpu != nullptr;
      if (!has_gpu) std::cout << "skipped: no GPU (" << placement.backend_reason << ")\n";
    });
    if (!has_gpu) return 0;
  }
  return RUN_ALL_TESTS();
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  int status = 0;
  {
    Team team(MPI_COMM_WORLD);
    GTEST_FLAG_SET(brief, !team.is_root());
    testing::InitGoogleTest(&argc, argv);
    status =
        run_tests(team, argc > 1 && std::string(argv[1]) == "cuda" ? Backend::Cuda : Backend::Cpu);
  }
  MPI_Finalize();
  return status;
}
