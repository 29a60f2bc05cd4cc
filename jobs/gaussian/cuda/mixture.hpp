// A model on the GPU, which scores rows that lie there.
#pragma once

#include "gaussian/engine.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::gaussian {

struct Height {
  double peak;
  double log_weight;
};

/// What scoring needs on the GPU beside its outputs.
struct Workspace {
  /// For each row and component.
  static constexpr Index kPairBytes = 12;

  cuda::DeviceArray<double> distances;
  cuda::DeviceArray<int> doubtful;
};

template <class Stored, class Out>
class DeviceMixture {
 public:
  static constexpr bool kTriesSingle = std::is_same_v<Stored, float> && std::is_same_v<Out, float>;

  static Index bytes(const Problem& problem);
  static Workspace workspace(cuda::Device& device, const Problem& problem, Index rows) {
    const Index pairs = problem.count() * rows;
    return {{device, pairs}, {device, kTriesSingle ? pairs : 0}};
  }

  DeviceMixture(Context& context, const Problem& problem, const std::vector<Component>& components);

  /// Fills `out` as [model][row]. With `kTriesSingle`, `doubtful_counts` gets the distances that
  /// each component had done again in double.
  void enqueue(const Stored* values, Index rows, const Workspace& workspace,
               const Results<Out>& out, int* doubtful_counts) const;

 private:
  cuda::Device& device_;
  const Problem& problem_;
  cuda::DeviceArray<Height> heights_;
  /// All components, for each precision.
  cuda::DeviceArray<uint4> wide_;
  cuda::DeviceArray<uint4> narrow_;
};

}  // namespace shardrun::gaussian
