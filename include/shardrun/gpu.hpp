// The host's view of the CUDA module, which is loaded only once a driver is found.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardrun/array.hpp"

namespace shardrun {

class Team;

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  std::string uuid;
  /// Why the module cannot use this GPU; empty if it can.
  std::string problem;
  bool has_unified_addressing = false;
  /// The other GPUs that this process sees, and how many of them this one can reach directly.
  int others = 0;
  int peers = 0;
  /// Its PCI address, which the MIG slices of one GPU share.
  std::string bus_id{};
};

/// A rank's opened GPU. CUDA sources see the rest of it as `cuda::Device`.
class Gpu {
 public:
  virtual ~Gpu() = default;
  [[nodiscard]] virtual Index free_bytes() const = 0;
  [[nodiscard]] virtual Index peak_bytes() const = 0;
  /// `enter` makes it this thread's current GPU, as opening it does, and `leave` undoes that.
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;
  /// Collective: from now on, merge over NCCL. If it fails, merges still pass through the hosts.
  virtual void connect() = 0;
  /// Collective: fails unless values pass between the GPUs unchanged.
  virtual void try_collectives() = 0;
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  [[nodiscard]] virtual std::vector<GpuInfo> gpus() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Gpu> open(const GpuInfo& gpu_info, Team& team,
                                                  int threads) const = 0;
  /// Of CUDA, its driver and NCCL.
  [[nodiscard]] virtual std::string versions() const = 0;

  // For arrays on any GPU, from any thread. The work is over when they return.
  virtual void wait_for(const GpuLayout& layout) const = 0;
  /// `dtype` is the stored type, or float32 for bfloat16.
  virtual void download(const GpuLayout& layout, Range elements, DType dtype,
                        std::byte* to) const = 0;
  [[nodiscard]] virtual std::shared_ptr<void> upload(std::span<const std::byte> bytes,
                                                     int ordinal) const = 0;
};

/// Returns true, so that it can initialise a constant.
bool register_gpu_entry(const char* name, void* function);
void* find_gpu_entry(const char* name);

/// A function in CUDA code, which is looked up only when it is called. The host's code can thus be
/// linked and run without it.
template <class Function>
struct GpuEntry {
  const char* name;

  template <class... Inputs>
  auto operator()(Inputs&... inputs) const {
    return reinterpret_cast<Function*>(find_gpu_entry(name))(inputs...);
  }
};

#define SHARDRUN_GPU_ENTRY(function) (::shardrun::GpuEntry<decltype(function)>{#function})
/// Write this after the function's definition, in the CUDA module or in a program of your own.
#define SHARDRUN_REGISTER_GPU_ENTRY(function)                   \
  [[maybe_unused]] static const bool function##_is_registered = \
      ::shardrun::register_gpu_entry(#function, reinterpret_cast<void*>(&(function)))

}  // namespace shardrun
