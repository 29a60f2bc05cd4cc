// The module's entry point: finding and opening cards.
#include <fmt/format.h>
#include <nccl.h>

#include "cuda/check.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {
namespace {

Card describe(int ordinal, int count) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe a card");
  Card card{ordinal, properties.name, "GPU-", "", properties.unifiedAddressing != 0, count - 1};
  card.bus_id = fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID, properties.pciBusID,
                            properties.pciDeviceID);
  for (int other = 0; other < count; ++other) {
    int reaches = 0;
    if (other != ordinal)
      check(cudaDeviceCanAccessPeer(&reaches, ordinal, other), "ask for peer access");
    card.peers += reaches;
  }
  for (const char byte : properties.uuid.bytes) {
    card.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  if (10 * properties.major + properties.minor < SHARDRUN_LEAST_ARCHITECTURE) {
    card.problem =
        fmt::format("{} has compute capability {}.{}, and this build needs {:.1f}", card.name,
                    properties.major, properties.minor, SHARDRUN_LEAST_ARCHITECTURE / 10.0);
  } else if (properties.memoryPoolsSupported == 0) {
    card.problem = card.name + " does not support memory pools";
  }
  return card;
}

class Module final : public GpuModule {
 public:
  [[nodiscard]] std::vector<Card> cards() const override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice) {
      cudaGetLastError();
      return {};
    }
    check(status, "list the cards");
    std::vector<Card> cards(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) cards[ordinal] = describe(ordinal, count);
    return cards;
  }

  [[nodiscard]] std::unique_ptr<Gpu> open(const Card& card, Team& team,
                                          int threads) const override {
    return std::make_unique<Device>(card, team, threads);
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
};

}  // namespace

const GpuModule* shardrun_gpu_module() {
  static const Module module;
  return &module;
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_gpu_module);

}  // namespace shardrun::cuda
