// The CUDA backend. Products are float64, which the tensor cores of A100 and H100 do as fast as
// their other cores do float32; TF32 is too coarse for the accuracy bound.
#include "gaussian/engine.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::gaussian {
namespace {

/// The axes whose squares one thread adds.
constexpr Index kRun = 32;

/// From [row][axis] to [axis][row], with zeros past the last row.
template <class Stored>
struct Transpose {
  const Stored* rows;
  Index count;
  Index dims;
  Index length;
  Stored* columns;

  __device__ void operator()(Index i) const {
    columns[i] = i % length < count ? rows[i % length * dims + i / length] : 0;
  }
};

template <class Stored>
struct Centre {
  const Stored* columns;
  const double* mean;
  const double* scale;
  Index length;
  double* centred;

  __device__ void operator()(Index i) const {
    centred[i] = (columns[i] - mean[i / length]) * scale[i / length];
  }
};

/// Adds up runs of the rows of [count, length], or of their squares.
template <bool kSquares>
struct AddRuns {
  const double* terms;
  Index count;
  Index run;
  Index length;
  double* sums;

  __device__ void operator()(Index i) const {
    const Index first = i / length * run;
    double sum = 0;
    for (Index j = first; j < first + run && j < count; ++j) {
      const double term = terms[j * length + i % length];
      sum += kSquares ? term * term : term;
    }
    sums[i] = sum;
  }
};

template <class Out>
struct MixRow {
  const double* distances;
  const double* peaks;
  const double* log_weights;
  Index components;
  Index length;
  Results<Out> out;

  __device__ void operator()(Index row) const {
    mix(
        components, [&](Index k) { return peaks[k] - distances[k * length + row] / 2; },
        [&](Index k) { return log_weights[k]; }, out.from(row, components));
  }
};

template <class Stored, class Out>
class CudaEngine final : public Engine<Out> {
 public:
  CudaEngine(Context& context, const Problem& problem, const std::vector<Component>& components)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        components_(components),
        dims_(problem.dims),
        length_(blocks_of(problem, true).block_length),
        rows_(make_rows(context, problem)),
        means_(device_, problem.count() * dims_),
        scales_(device_, problem.count() * dims_),
        whitenings_(device_, problem.is_diagonal ? 0 : problem.count() * dims_ * dims_),
        columns_(device_, dims_ * length_),
        centred_(device_, dims_ * length_),
        whitened_(device_, problem.is_diagonal ? 0 : dims_ * length_),
        partial_(device_, ceil_div(dims_, kRun) * length_),
        distances_(device_, problem.components * length_) {}

  void prepare() override {
    std::vector<double> peaks;
    std::vector<double> log_weights;
    for (Index i = 0; i < problem_.count(); ++i) {
      const Component& component = components_[i];
      peaks.push_back(component.peak);
      log_weights.push_back(component.log_weight);
      device_.upload<double>(component.mean, means_.data() + i * dims_);
      device_.upload<double>(component.scale, scales_.data() + i * dims_);
      if (problem_.is_diagonal) continue;
      std::vector<double> full(dims_ * dims_);
      for (Index row = 0; row < dims_; ++row) {
        for (Index j = 0; j <= row; ++j)
          full[row * dims_ + j] = component.whitening[Bands{dims_}.at(row, j)];
      }
      device_.upload<double>(full, whitenings_.data() + i * dims_ * dims_);
    }
    peaks_ = cuda::to_device<double>(device_, peaks);
    log_weights_ = cuda::to_device<double>(device_, log_weights);
  }

  void score(Range rows, const Results<Out>& out) override {
    const Index count = problem_.components;
    const Index all = problem_.models * rows.size();
    const cuda::DeviceArray<Out> loglik(device_, out.loglik != nullptr ? all * count : 0);
    const cuda::DeviceArray<Out> posterior(device_, out.posterior != nullptr ? all * count : 0);
    const cuda::DeviceArray<Out> logdensity(device_, out.logdensity != nullptr ? all : 0);
    const cuda::DeviceArray<Index> label(device_, all);
    const Results<Out> on_card{loglik.data(), posterior.data(), logdensity.data(), label.data()};
    for_pieces(rows, length_, [&](Range block) {
      const Stored* values = rows_.elements({block.begin * dims_, block.end * dims_});
      cuda::for_each(device_, columns_.size(),
                     Transpose<Stored>{values, block.size(), dims_, length_, columns_.data()});
      for (Index model = 0; model < problem_.models; ++model) {
        for (Index k = 0; k < count; ++k)
          measure(model * count + k, distances_.data() + k * length_);
        cuda::for_each(
            device_, block.size(),
            MixRow<Out>{distances_.data(), peaks_.data() + model * count,
                        log_weights_.data() + model * count, count, length_,
                        on_card.from(model * rows.size() + block.begin - rows.begin, count)});
      }
      context_.advance(static_cast<double>(block.size()));
      context_.poll();
    });
    const auto fetch = [&](const auto& from, auto* to) {
      device_.download(from.data(), std::span(to, from.size()));
    };
    fetch(loglik, out.loglik);
    fetch(posterior, out.posterior);
    fetch(logdensity, out.logdensity);
    fetch(label, out.label);
  }

 private:
  /// The rows get what memory the model, a block and the outputs' quarter leave.
  static cuda::Column<Stored> make_rows(Context& context, const Problem& problem) {
    const Index dims = problem.dims;
    const Blocks blocks = blocks_of(problem, true);
    const Index fixed = 8 * problem.count() * (dims * (problem.is_diagonal ? 2 : dims + 2) + 2) +
                        8 * blocks.block_length * (6 * dims + problem.components + 1);
    context.require_memory(fixed + fixed / 3 + 1, "the model, with one block of rows,");
    const Range shard = context.shard(blocks);
    return {cuda::device_of(context),
            problem.data,
            {shard.begin * dims, shard.end * dims},
            blocks.block_length * dims,
            context.resources().memory / 4 * 3 - fixed};
  }

  void measure(Index index, double* distances) {
    cuda::for_each(device_, centred_.size(),
                   Centre<Stored>{columns_.data(), means_.data() + index * dims_,
                                  scales_.data() + index * dims_, length_, centred_.data()});
    if (!problem_.is_diagonal) {
      // Bands of W skip most of its zeros.
      const double* whitening = whitenings_.data() + index * dims_ * dims_;
      for_pieces({0, dims_}, round_up(ceil_div(dims_, 6), 64), [&](Range band) {
        device_.multiply({whitening + band.begin * dims_, band.size(), band.end, dims_},
                         {centred_.data(), band.end, length_, length_},
                         {whitened_.data() + band.begin * length_, band.size(), length_, length_},
                         false);
      });
    }
    const double* terms = problem_.is_diagonal ? centred_.data() : whitened_.data();
    const Index runs = ceil_div(dims_, kRun);
    cuda::for_each(device_, partial_.size(),
                   AddRuns<true>{terms, dims_, kRun, length_, partial_.data()});
    cuda::for_each(device_, length_,
                   AddRuns<false>{partial_.data(), runs, runs, length_, distances});
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  const std::vector<Component>& components_;
  Index dims_;
  Index length_;
  cuda::Column<Stored> rows_;
  cuda::DeviceArray<double> means_;
  cuda::DeviceArray<double> scales_;
  cuda::DeviceArray<double> whitenings_;
  cuda::DeviceArray<double> peaks_;
  cuda::DeviceArray<double> log_weights_;
  cuda::DeviceArray<Stored> columns_;
  cuda::DeviceArray<double> centred_;
  cuda::DeviceArray<double> whitened_;
  cuda::DeviceArray<double> partial_;
  cuda::DeviceArray<double> distances_;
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

}  // namespace shardrun::gaussian
