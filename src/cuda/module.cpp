// The module's entry point: finding and opening cards.
#include <fmt/format.h>

#include "cuda/check.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {
namespace {

Card describe(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe a card");
  Card card{ordinal, properties.name, "GPU-", ""};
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
    if (status == cudaErrorNoDevice) return {};
    check(status, "list the cards");
    std::vector<Card> cards(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) cards[ordinal] = describe(ordinal);
    return cards;
  }

  [[nodiscard]] std::unique_ptr<Gpu> open(const Card& card, Team& team) const override {
    return std::make_unique<Device>(card, team);
  }
};

}  // namespace

extern "C" const GpuModule* shardrun_gpu_module() {
  static const Module module;
  return &module;
}

}  // namespace shardrun::cuda
