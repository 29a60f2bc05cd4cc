#include "runtime/gpu_module.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "io/file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

std::string module_path() {
  if (const char* chosen = std::getenv("SHARDRUN_CUDA_MODULE")) return chosen;
  static const std::string path = beside_library("libshardrun_cuda.so");
  if (!std::filesystem::exists(path)) fail("this build has no CUDA support");
  // The module's libraries are slow to load, so look for the driver first, and only once.
  static const bool has_driver = dlopen("libcuda.so.1", RTLD_LAZY) != nullptr;
  if (!has_driver) fail("no NVIDIA driver was found");
  return path;
}

std::map<std::string, void*>& gpu_entries() {
  static std::map<std::string, void*> entries;
  return entries;
}

}  // namespace

bool register_gpu_entry(const char* name, void* function) {
  gpu_entries()[name] = function;
  return true;
}

void* find_gpu_entry(const char* name) {
  // Loading the module registers its entries.
  [[maybe_unused]] static void* const module = [] {
    void* loaded = dlopen(module_path().c_str(), RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) fail("the CUDA module did not load: {}", dlerror());
    return loaded;
  }();
  const auto found = gpu_entries().find(name);
  if (found == gpu_entries().end())
    fail("no CUDA code has registered {}; build it with nvcc, or use --backend cpu", name);
  return found->second;
}

const GpuModule& gpu_module() {
  return *GpuEntry<const GpuModule*()>{"shardrun_gpu_module"}();
}

}  // namespace shardrun
