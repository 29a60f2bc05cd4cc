// The CUDA backend of `--fit`. The rows stay on the GPU as far as they fit, and their posteriors
// never leave it. The blocks' sums are joined there, so the host gets only a few for each window.
#include "gaussian/fit.hpp"

#include "gaussian/cuda/mixture.hpp"
#include "gaussian/cuda/moments.hpp"
#include "shardrun/cuda/column.hpp"

namespace shardrun::gaussian {
namespace {

struct JoinLane {
  double* sums;
  Index size;
  Range blocks;

  __device__ void operator()(Index lane) const {
    join_blocks(sums, size, blocks, {lane, lane + 1});
  }
};

template <class Stored, class Out>
class CudaFitEngine final : public FitEngine {
 public:
  CudaFitEngine(Context& context, const Problem& problem, const std::vector<Component>& components,
                const FitPlan& plan)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        components_(components),
        plan_(plan) {
    context.require_memory(model_bytes() + block_bytes() + 2 * input_bytes(), kFitPurpose);
  }

  void prepare() override { mixture_.emplace(context_, problem_, components_); }

  void load_rows() override {
    constexpr Index kWindowBytes = 512 * kMiB;
    const Index spare = context_.resources().memory - model_bytes();
    const Range shard = context_.shard(plan_.blocks);
    const Index fitting = std::min(spare / 2, kWindowBytes) / (block_bytes() + 2 * input_bytes());
    const Index blocks =
        std::max<Index>(std::min(fitting, ceil_div(shard.size(), plan_.blocks.block_length)), 1);
    window_ = blocks * plan_.blocks.block_length;
    const MomentLayout& layout = plan_.layout;
    workspace_ = Mixture::workspace(device_, problem_, window_);
    posterior_ = {device_, window_ * layout.count()};
    logdensity_ = {device_, window_ * layout.models};
    label_ = {device_, window_ * layout.models};
    doubtful_counts_ = {device_, layout.count()};
    centres_ = {device_, layout.count() * layout.dims};
    sums_ = {device_, blocks * layout.size()};
    rows_.emplace(device_, problem_.data, elements_of(shard), window_ * layout.dims,
                  spare - blocks * block_bytes());
  }

  void sum(Range rows, std::span<const double> centres, const Take& take) override {
    device_.upload(centres, centres_.data());
    std::vector<double> sums(plan_.layout.size());
    for_pieces(rows, window_, [&](Range window) {
      enqueue(window);
      plan_.for_subtrees(window, [&](Range subtree, Index place) {
        device_.download(sums_.data() + place, std::span(sums));
        take(subtree, sums);
      });
      context_.advance(static_cast<double>(window.size()));
    });
  }

 private:
  using Mixture = DeviceMixture<Stored, Out>;

  [[nodiscard]] Range elements_of(Range rows) const {
    return {rows.begin * problem_.dims, rows.end * problem_.dims};
  }

  /// With the centres, and room to factorise the next model beside the rows.
  [[nodiscard]] Index model_bytes() const {
    const Index dims = problem_.dims;
    const Index factorising = problem_.is_diagonal ? 0 : 32 * dims * dims + 64;
    return Mixture::bytes(problem_) + problem_.count() * (8 * dims + 4 + factorising) + 4 * kKiB;
  }
  /// These two functions count the bytes for one block.
  [[nodiscard]] Index input_bytes() const {
    return plan_.blocks.block_length * problem_.dims * kBytes<Stored>;
  }
  [[nodiscard]] Index block_bytes() const {
    const Index row_bytes = problem_.count() *
                            (Workspace::kPairBytes + kBytes<Out>)+problem_.models *
                            (kBytes<Out> + kBytes<Index>);
    return plan_.blocks.block_length * row_bytes + plan_.layout.size() * kBytes<double>;
  }

  void enqueue(Range rows) {
    const MomentLayout& layout = plan_.layout;
    const MomentWindow<Stored, Out> window{
        layout,
        plan_.blocks.block_length,
        rows_->elements(elements_of(rows)),
        {posterior_.data(), logdensity_.data(), rows.size(), layout.components},
        centres_.data(),
        sums_.data()};
    mixture_->enqueue(window.values, rows.size(), workspace_,
                      {nullptr, posterior_.data(), logdensity_.data(), label_.data()},
                      doubtful_counts_.data());
    const Range blocks = plan_.blocks_in(rows);
    const int parts = moment_parts(layout);
    cuda::launch(device_,
                 layout.is_diagonal ? diagonal_kernel<Stored, Out> : triangle_kernel<Stored, Out>,
                 {blocks.size() * layout.count() * parts, kMomentThreads}, window, parts);
    cuda::launch(device_, logdensity_kernel<Stored, Out>,
                 {blocks.size() * layout.models, cuda::kWarpSize}, window);
    if (blocks.size() > 1)
      cuda::for_each(device_, layout.size(), JoinLane{sums_.data(), layout.size(), blocks});
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  const std::vector<Component>& components_;
  FitPlan plan_;
  Index window_ = 0;
  std::optional<Mixture> mixture_;
  std::optional<cuda::Column<Stored>> rows_;
  Workspace workspace_;
  cuda::DeviceArray<Out> posterior_;
  cuda::DeviceArray<Out> logdensity_;
  cuda::DeviceArray<Index> label_;
  cuda::DeviceArray<int> doubtful_counts_;
  cuda::DeviceArray<double> centres_;
  cuda::DeviceArray<double> sums_;
};

template <class Stored>
FitEngine* make_cuda_fit_engine(Context& context, const Problem& problem,
                                const std::vector<Component>& components, const FitPlan& plan) {
  if (problem.is_single)
    return new CudaFitEngine<Stored, float>(context, problem, components, plan);
  return new CudaFitEngine<Stored, double>(context, problem, components, plan);
}

}  // namespace

FitEngine* shardrun_gaussian_cuda_fit_engine(Context& context, const Problem& problem,
                                             const std::vector<Component>& components,
                                             const FitPlan& plan) {
  return problem.data.dtype().fits_float()
             ? make_cuda_fit_engine<float>(context, problem, components, plan)
             : make_cuda_fit_engine<double>(context, problem, components, plan);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_gaussian_cuda_fit_engine);

}  // namespace shardrun::gaussian
