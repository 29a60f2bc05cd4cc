// The CUDA backend. A piece of rows takes up to three kernels for all components: the distances in
// single precision, the doubtful ones again in double, and the mixture. Its outputs go to the host
// while the next piece is computed.
#include <numeric>

#include "gaussian/cuda/distances.hpp"
#include "gaussian/engine.hpp"
#include "shardrun/cuda/column.hpp"

namespace shardrun::gaussian {
namespace {

using cuda::DeviceArray;

constexpr Index kPieceOutputBytes = 16 * kMiB;
constexpr Index kPieceInputBytes = 256 * kMiB;

/// All components, for one precision.
template <class Precision>
class DeviceModel {
 public:
  static Index bytes(const Problem& problem) {
    return problem.count() * component_words<Precision>(problem) * kBytes<uint4>;
  }

  DeviceModel(Context& context, const Problem& problem, const std::vector<Component>& components)
      : device_(cuda::device_of(context)),
        words_(component_words<Precision>(problem)),
        all_(device_, problem.count() * words_) {
    for_pieces({0, problem.count()}, ceil_div(kMiB, words_), [&](Range some) {
      std::vector<uint4> words(some.size() * words_);
      context.parallel(some, 1, context.resources().threads, [&](Range one, int /*worker*/) {
        lay_out<Precision>(problem, components[one.begin],
                           &words[(one.begin - some.begin) * words_]);
      });
      device_.upload<uint4>(words, all_.data() + some.begin * words_);
    });
  }

  template <class Stored>
  void measure(const Pairs<Stored>& pairs) const {
    cuda::launch(device_, distances_kernel<Precision, Stored>,
                 {ceil_div(pairs.rows, kBlockRows<Precision>) * pairs.components, kThreads}, pairs,
                 all_.data(), words_);
  }

 private:
  cuda::Device& device_;
  Index words_;
  DeviceArray<uint4> all_;
};

struct Height {
  double peak;
  double log_weight;
};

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

template <class Stored, class Out>
class CudaEngine final : public Engine<Out> {
 public:
  CudaEngine(Context& context, const Problem& problem, const std::vector<Component>& components)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        components_(components) {
    context.require_memory(std::max(model_bytes() + 16 * row_bytes(), problem.least_memory),
                           "the model, with a few rows,");
    context.keep_memory(model_bytes());
  }

  /// Only now, because the factorisation has had the memory until here.
  void prepare() override {
    std::vector<Height> heights;
    heights.reserve(components_.size());
    for (const Component& component : components_)
      heights.push_back({component.peak, component.log_weight});
    heights_ = cuda::to_device<Height>(device_, heights);
    wide_.emplace(context_, problem_, components_);
    if (kTriesSingle) narrow_.emplace(context_, problem_, components_);
  }

  void load_rows() override {
    const Index spare = context_.resources().memory - model_bytes();
    const Range shard = context_.shard(blocks_of(problem_, true));
    piece_ = std::max(
        std::min({spare / 2 / row_bytes(), shard.size(), kPieceInputBytes / input_bytes(),
                  std::max(kPieceOutputBytes / output_bytes(), Index{kBlockRows<Single>})}),
        Index{1});
    distances_ = {device_, problem_.count() * piece_};
    doubtful_ = {device_, kTriesSingle ? distances_.size() : 0};
    for (auto& outputs : outputs_)
      outputs = {device_, piece_ * output_bytes() + problem_.count() * kBytes<int> + 6 * 16};
    // A call reads its rows once, so they stream, beside the computing.
    const Index budget =
        context_.resources().is_prepared ? 0 : spare - piece_ * (row_bytes() - 2 * input_bytes());
    rows_.emplace(device_, problem_.data,
                  Range{shard.begin * problem_.dims, shard.end * problem_.dims},
                  piece_ * problem_.dims, budget);
  }

  void release_rows() noexcept override {
    rows_.reset();
    distances_ = {};
    doubtful_ = {};
    outputs_ = {};
  }

  void score(Range rows, const Results<Out>& out) override {
    auto& redone = context_.total<Index>("redone");
    std::vector<int> doubtful_counts(kTriesSingle ? problem_.count() : 0);
    cuda::Transfer download;
    const auto finish = [&] {
      download.finish();
      redone += std::reduce(doubtful_counts.begin(), doubtful_counts.end(), Index{0});
    };
    int turn = 0;
    // Equal pieces, since the next one is uploaded before its length is known.
    const Index pieces = std::max<Index>(ceil_div(rows.size(), piece_), 1);
    for_pieces(rows, ceil_div(rows.size(), pieces), [&](Range piece) {
      // On the GPU the outputs follow one another, each as [model][row].
      std::byte* start = outputs_[turn++ % 2].data();
      std::vector<cuda::Delivery> deliveries;
      Index used = 0;
      const auto place = [&]<class T>(T* host, Index width, Index models) -> T* {
        if (host == nullptr) return nullptr;
        used = round_up(used, 16);
        T* first = reinterpret_cast<T*>(start + used);
        for (Index model = 0; model < models; ++model) {
          deliveries.push_back(
              {used, std::as_writable_bytes(
                         std::span(host + model * rows.size() * width, piece.size() * width))});
          used += piece.size() * width * kBytes<T>;
        }
        return first;
      };
      const Index count = problem_.components;
      const Index models = problem_.models;
      const Results<Out> host = out.from(piece.begin - rows.begin, count);
      const Results<Out> on_gpu{place(host.loglik, count, models),
                                place(host.posterior, count, models),
                                place(host.logdensity, 1, models), place(host.label, 1, models)};
      deliveries.push_back(
          {round_up(used, 16), std::as_writable_bytes(std::span(doubtful_counts))});
      enqueue(piece, on_gpu, reinterpret_cast<int*>(start + deliveries.back().offset));
      finish();
      download = device_.begin_download(start, std::move(deliveries));
      context_.advance(static_cast<double>(piece.size()));
      context_.poll();
    });
    finish();
    if (kTriesSingle) context_.report().details["distances_in_double"] = redone;
  }

 private:
  static constexpr bool kTriesSingle = std::is_same_v<Stored, float> && std::is_same_v<Out, float>;

  [[nodiscard]] Index model_bytes() const {
    return DeviceModel<Double>::bytes(problem_) + 32 * problem_.count() + 256 +
           (kTriesSingle ? DeviceModel<Single>::bytes(problem_) : 0);
  }
  /// These three are for one row.
  [[nodiscard]] Index input_bytes() const { return problem_.dims * kBytes<Stored>; }
  [[nodiscard]] Index output_bytes() const { return problem_.output_bytes(kBytes<Out>); }
  [[nodiscard]] Index row_bytes() const {
    return 2 * input_bytes() + 2 * output_bytes() + 12 * problem_.count();
  }

  void enqueue(Range piece, const Results<Out>& out, int* doubtful_counts) {
    const Index dims = problem_.dims;
    const Pairs<Stored> pairs{rows_->elements({piece.begin * dims, piece.end * dims}),
                              static_cast<int>(piece.size()),
                              static_cast<int>(dims),
                              static_cast<int>(problem_.count()),
                              problem_.is_diagonal,
                              {dims, Single::kRoundings},
                              distances_.data(),
                              doubtful_.data(),
                              doubtful_counts};
    if constexpr (kTriesSingle) {
      device_.zero(std::as_writable_bytes(std::span(doubtful_counts, problem_.count())));
      narrow_->measure(pairs);
    }
    wide_->measure(pairs);
    cuda::for_each(
        device_, problem_.models * piece.size(),
        MixRow<Out>{distances_.data(), heights_.data(), problem_.components, piece.size(), out});
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  const std::vector<Component>& components_;
  /// The rows that are computed at once.
  Index piece_ = 0;
  std::optional<cuda::Column<Stored>> rows_;
  std::optional<DeviceModel<Single>> narrow_;
  std::optional<DeviceModel<Double>> wide_;
  DeviceArray<Height> heights_;
  DeviceArray<double> distances_;
  DeviceArray<int> doubtful_;
  std::array<DeviceArray<std::byte>, 2> outputs_;
};

template <class Stored>
AnyEngine* make_cuda_engine(Context& context, const Problem& problem,
                            const std::vector<Component>& components) {
  if (problem.is_single) return new CudaEngine<Stored, float>(context, problem, components);
  return new CudaEngine<Stored, double>(context, problem, components);
}

}  // namespace

AnyEngine* shardrun_gaussian_cuda_engine(Context& context, const Problem& problem,
                                         const std::vector<Component>& components) {
  return problem.data.dtype().fits_float() ? make_cuda_engine<float>(context, problem, components)
                                           : make_cuda_engine<double>(context, problem, components);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_gaussian_cuda_engine);

}  // namespace shardrun::gaussian
