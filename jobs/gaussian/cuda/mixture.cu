// Scoring takes up to three kernels for all components: the distances in single precision, the
// doubtful ones again in double, and the mixture.
#include "gaussian/cuda/mixture.hpp"

#include "gaussian/cuda/distances.hpp"

namespace shardrun::gaussian {
namespace {

template <class Precision>
cuda::DeviceArray<uint4> upload_components(Context& context, const Problem& problem,
                                           const std::vector<Component>& components) {
  cuda::Device& device = cuda::device_of(context);
  const Index each = component_words<Precision>(problem);
  cuda::DeviceArray<uint4> all(device, problem.count() * each);
  for_pieces({0, problem.count()}, ceil_div(kMiB, each), [&](Range some) {
    std::vector<uint4> words(some.size() * each);
    context.parallel(some, 1, context.resources().threads, [&](Range one, int /*worker*/) {
      lay_out<Precision>(problem, components[one.begin], &words[(one.begin - some.begin) * each]);
    });
    device.upload<uint4>(words, all.data() + some.begin * each);
  });
  return all;
}

template <class Precision, class Stored>
void measure(cuda::Device& device, const cuda::DeviceArray<uint4>& model,
             const Pairs<Stored>& pairs) {
  cuda::launch(device, distances_kernel<Precision, Stored>,
               {ceil_div(pairs.rows, kBlockRows<Precision>) * pairs.components, kThreads}, pairs,
               model.data(), model.size() / pairs.components);
}

template <class Out>
struct MixRow {
  const double* distances;
  const Height* heights;
  Index components;
  Index rows;
  Results<Out> out;

  /// `i` counts [model][row].
  __device__ void operator()(Index i) const {
    const Index first = i / rows * components;
    const double* own = distances + first * rows + i % rows;
    mix(
        components, [&](Index k) { return heights[first + k].peak - own[k * rows] / 2; },
        [&](Index k) { return heights[first + k].log_weight; }, out.from(i, components));
  }
};

}  // namespace

template <class Stored, class Out>
Index DeviceMixture<Stored, Out>::bytes(const Problem& problem) {
  const Index words =
      component_words<Double>(problem) + (kTriesSingle ? component_words<Single>(problem) : 0);
  return problem.count() * (words * kBytes<uint4> + 32) + 256;
}

template <class Stored, class Out>
DeviceMixture<Stored, Out>::DeviceMixture(Context& context, const Problem& problem,
                                          const std::vector<Component>& components)
    : device_(cuda::device_of(context)), problem_(problem) {
  std::vector<Height> heights;
  heights.reserve(components.size());
  for (const Component& component : components)
    heights.push_back({component.peak, component.log_weight});
  heights_ = cuda::to_device<Height>(device_, heights);
  wide_ = upload_components<Double>(context, problem, components);
  if (kTriesSingle) narrow_ = upload_components<Single>(context, problem, components);
}

template <class Stored, class Out>
void DeviceMixture<Stored, Out>::enqueue(const Stored* values, Index rows,
                                         const Workspace& workspace, const Results<Out>& out,
                                         int* doubtful_counts) const {
  const Pairs<Stored> pairs{values,
                            static_cast<int>(rows),
                            static_cast<int>(problem_.dims),
                            static_cast<int>(problem_.count()),
                            problem_.is_diagonal,
                            {problem_.dims, Single::kRoundings},
                            workspace.distances.data(),
                            workspace.doubtful.data(),
                            doubtful_counts};
  if constexpr (kTriesSingle) {
    device_.zero(std::as_writable_bytes(std::span(doubtful_counts, problem_.count())));
    measure<Single>(device_, narrow_, pairs);
  }
  measure<Double>(device_, wide_, pairs);
  cuda::for_each(device_, problem_.models * rows,
                 MixRow<Out>{pairs.distances, heights_.data(), problem_.components, rows, out});
}

template class DeviceMixture<float, float>;
template class DeviceMixture<float, double>;
template class DeviceMixture<double, float>;
template class DeviceMixture<double, double>;

}  // namespace shardrun::gaussian
