// The CUDA backend. It scores a piece of rows at a time, whose outputs go to the host while the
// next piece is computed.
#include <numeric>

#include "gaussian/cuda/distances.hpp"
#include "gaussian/cuda/mixture.hpp"
#include "shardrun/cuda/column.hpp"

namespace shardrun::gaussian {
namespace {

using cuda::DeviceArray;

constexpr Index kPieceOutputBytes = 16 * kMiB;
constexpr Index kPieceInputBytes = 256 * kMiB;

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
  void prepare() override { mixture_.emplace(context_, problem_, components_); }

  void load_rows() override {
    const Index spare = context_.resources().memory - model_bytes();
    const Range shard = context_.shard(blocks_of(problem_, true));
    piece_ = std::max(
        std::min({spare / 2 / row_bytes(), shard.size(), kPieceInputBytes / input_bytes(),
                  std::max(kPieceOutputBytes / output_bytes(), Index{kBlockRows<Single>})}),
        Index{1});
    workspace_ = Mixture::workspace(device_, problem_, piece_);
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
    workspace_ = {};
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
      mixture_->enqueue(rows_->elements({piece.begin * problem_.dims, piece.end * problem_.dims}),
                        piece.size(), workspace_, on_gpu,
                        reinterpret_cast<int*>(start + deliveries.back().offset));
      finish();
      download = device_.begin_download(start, std::move(deliveries));
      context_.advance(static_cast<double>(piece.size()));
      context_.poll();
    });
    finish();
    if (kTriesSingle) context_.report().details["distances_in_double"] = redone;
  }

 private:
  using Mixture = DeviceMixture<Stored, Out>;
  static constexpr bool kTriesSingle = Mixture::kTriesSingle;

  [[nodiscard]] Index model_bytes() const { return Mixture::bytes(problem_); }
  /// These three functions count the bytes for one row.
  [[nodiscard]] Index input_bytes() const { return problem_.dims * kBytes<Stored>; }
  [[nodiscard]] Index output_bytes() const { return problem_.output_bytes(kBytes<Out>); }
  [[nodiscard]] Index row_bytes() const {
    return 2 * input_bytes() + 2 * output_bytes() + Workspace::kPairBytes * problem_.count();
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  const std::vector<Component>& components_;
  /// The rows that are computed at once.
  Index piece_ = 0;
  std::optional<cuda::Column<Stored>> rows_;
  std::optional<Mixture> mixture_;
  Workspace workspace_;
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
