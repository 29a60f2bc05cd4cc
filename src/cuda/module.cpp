// The module's entry point: finding and opening GPUs.
#include <fmt/format.h>
#include <nccl.h>

#include "cuda/arrays.hpp"
#include "cuda/check.hpp"
#include "cuda/current_device.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {
namespace {

GpuInfo describe(int ordinal, int count) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe a GPU");
  GpuInfo gpu_info{ordinal,  properties.name, "GPU-", "", properties.unifiedAddressing != 0,
                   count - 1};
  gpu_info.bus_id = fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID, properties.pciBusID,
                                properties.pciDeviceID);
  for (int other = 0; other < count; ++other) {
    int reaches = 0;
    if (other != ordinal)
      check(cudaDeviceCanAccessPeer(&reaches, ordinal, other), "ask for peer access");
    gpu_info.peers += reaches;
  }
  for (const char byte : properties.uuid.bytes) {
    gpu_info.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  if (10 * properties.major + properties.minor < SHARDRUN_LEAST_ARCHITECTURE) {
    gpu_info.problem =
        fmt::format("{} has compute capability {}.{}, and this build needs {:.1f}", gpu_info.name,
                    properties.major, properties.minor, SHARDRUN_LEAST_ARCHITECTURE / 10.0);
  } else if (properties.memoryPoolsSupported == 0) {
    gpu_info.problem = gpu_info.name + " does not support memory pools";
  }
  return gpu_info;
}

/// Not from a session's pool, because it may outlive the session. Freeing it waits for the GPU, so
/// any stream may use it until then.
std::shared_ptr<void> allocate_apart(Index bytes, int ordinal) {
  void* data = nullptr;
  if (bytes > 0) check(cudaMalloc(&data, bytes), "allocate memory");
  return {data, [ordinal](void* memory) {
            try {
              const CurrentDevice current(ordinal);
              if (memory != nullptr) cudaFree(memory);
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has already shut down
            }
          }};
}

void copy_and_wait(void* to, const void* from, Index bytes, cudaMemcpyKind kind,
                   cudaStream_t stream) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, kind, stream), "copy an array");
  check(cudaStreamSynchronize(stream), "copy an array");
}

class Module final : public GpuModule {
 public:
  [[nodiscard]] std::vector<GpuInfo> gpus() const override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice) {
      cudaGetLastError();
      return {};
    }
    check(status, "list the GPUs");
    std::vector<GpuInfo> gpus(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) gpus[ordinal] = describe(ordinal, count);
    return gpus;
  }

  [[nodiscard]] std::unique_ptr<Gpu> open(const GpuInfo& gpu_info, Team& team,
                                          int threads) const override {
    return std::make_unique<Device>(gpu_info, team, threads);
  }

  [[nodiscard]] std::string versions() const override {
    int runtime = 0;
    int driver = 0;
    int nccl = 0;
    check(cudaDriverGetVersion(&driver), "read the driver's version");
    check(cudaRuntimeGetVersion(&runtime), "read its version");
    ncclGetVersion(&nccl);
    return fmt::format("CUDA {}.{} on a driver for {}.{}; NCCL {}.{}.{}", runtime / 1000,
                       runtime % 1000 / 10, driver / 1000, driver % 1000 / 10, nccl / 10000,
                       nccl % 10000 / 100, nccl % 100);
  }

  void wait_for(const GpuLayout& layout) const override {
    const CurrentDevice current(layout.ordinal);
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(layout.stream)), "wait for an array");
  }

  void download(const GpuLayout& layout, Range elements, DType dtype,
                std::byte* to) const override {
    const CurrentDevice current(layout.ordinal);
    auto* stream = static_cast<cudaStream_t>(layout.stream);
    if (const std::byte* from = address_in_place(layout, elements.begin, dtype))
      return copy_and_wait(to, from, elements.size() * dtype.bytes, cudaMemcpyDeviceToHost, stream);
    const Index length = std::min(elements.size(), 4 * kMiB);
    const auto packed = allocate_apart(length * dtype.bytes, layout.ordinal);
    for_pieces(elements, length, [&](Range some) {
      gather(layout, some, dtype, static_cast<std::byte*>(packed.get()), stream);
      copy_and_wait(to + (some.begin - elements.begin) * dtype.bytes, packed.get(),
                    some.size() * dtype.bytes, cudaMemcpyDeviceToHost, stream);
    });
  }

  [[nodiscard]] std::shared_ptr<void> upload(std::span<const std::byte> bytes,
                                             int ordinal) const override {
    const CurrentDevice current(ordinal);
    auto memory = allocate_apart(std::ssize(bytes), ordinal);
    copy_and_wait(memory.get(), bytes.data(), std::ssize(bytes), cudaMemcpyHostToDevice, nullptr);
    return memory;
  }
};

const GpuModule* shardrun_gpu_module() {
  static const Module module;
  return &module;
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_gpu_module);

}  // namespace
}  // namespace shardrun::cuda
