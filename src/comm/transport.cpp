#include "comm/transport.hpp"

#include <dlfcn.h>

#include "io/file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

const Mpi& mpi() {
  static const Mpi* const loaded = [] {
    void* module = dlopen(beside_library("libshardrun_mpi.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = module != nullptr ? dlsym(module, "shardrun_mpi") : nullptr;
    if (entry == nullptr)
      fail("MPI did not load: {}; install the MPI that shardrun was built with", dlerror());
    return reinterpret_cast<decltype(shardrun_mpi)*>(entry)();
  }();
  return *loaded;
}

}  // namespace shardrun
