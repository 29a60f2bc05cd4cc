#include "runtime/gpu_module.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "io/file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

std::string module_path() {
  if (const char* chosen = std::getenv("SHARDRUN_CUDA_MODULE")) return chosen;
  std::string path = beside_library("libshardrun_cuda.so");
  if (!std::filesystem::exists(path)) fail("this build has no CUDA support");
  // The module's libraries are slow to load, so look for the driver first.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) fail("no NVIDIA driver was found");
  return path;
}

void* module_handle() {
  static void* const handle = [] {
    void* loaded = dlopen(module_path().c_str(), RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) fail("the CUDA module did not load: {}", dlerror());
    return loaded;
  }();
  return handle;
}

}  // namespace

void* find_gpu_symbol(const char* name) {
  void* symbol = dlsym(module_handle(), name);
  if (symbol == nullptr) fail("the CUDA module lacks {}; reinstall shardrun", name);
  return symbol;
}

const GpuModule& gpu_module() {
  return *GpuEntry<const GpuModule*()>{"shardrun_gpu_module"}();
}

}  // namespace shardrun
