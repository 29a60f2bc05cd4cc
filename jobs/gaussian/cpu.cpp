// The CPU backend. Each block of rows is read once, for all models and components.
#include <limits>
#include <numeric>

#include "gaussian/engine.hpp"
#include "gaussian/kernel.hpp"
#include "gaussian/single.hpp"
#include "math/elementary.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::gaussian {
namespace {

/// For `SingleTest`: the centred row u and the whitening matrix W are each rounded to float32.
constexpr double kFloatRoundings = 2;

/// A component in float32.
struct Narrowed : SingleAxes {
  const float* whitening = nullptr;
};

std::optional<Narrowed> narrowed(const Component& component, float* whitening) {
  auto axes = single_axes(component, SingleTest(std::ssize(component.mean), kFloatRoundings));
  if (!axes) return std::nullopt;
  Narrowed narrow{std::move(*axes), component.whitening.empty() ? nullptr : whitening};
  // Tiny entries add nothing, and their subnormal products are slow.
  for (const double entry : component.whitening)
    *whitening++ = std::abs(entry) < 1e-15 ? 0 : static_cast<float>(entry);
  return narrow;
}

/// One thread's work on one block after another.
template <class Stored, class Out>
class Scorer {
 public:
  Scorer(const Problem& problem, Index block_length)
      : problem_(problem),
        bands_{problem.dims},
        length_(block_length),
        strips_(length_ * problem.dims),
        wide_strips_(length_ * problem.dims),
        centred_(length_ * (problem.dims + Bands::kHeight) * kBytes<double>),
        scores_(problem.components * stride()),
        spare_(4 * length_) {}

  [[nodiscard]] static Index bytes(const Problem& problem, Index block_length) {
    return (block_length + 8) * (32 * problem.dims + 8 * problem.components + 128);
  }
  /// The distances redone in double since the last call.
  Index take_redone() { return std::exchange(redone_, 0); }

  void load(Range rows) {
    count_ = rows.size();
    rows_ = problem_.data.read(rows, scratch_).data();
    with_simd([&](auto width) {
      fill(Kernel<width(), Stored, Out>{bands_}, count_, [](Index i) { return i; }, strips_.data());
    });
  }

  /// Finds Mahalanobis² for component `k`.
  void measure(Index k, const Component& component, const std::optional<Narrowed>& narrow) {
    double* distances = scores_.data() + k * stride();
    const Operands<double, double> wide{component.mean.data(), component.scale.data(), nullptr,
                                        component.whitening.data()};
    if constexpr (std::is_same_v<Out, double>) {
      measure_strips(wide, strips_.data(), count_, distances);
    } else {
      doubtful_.clear();
      if (narrow) {
        measure_strips(single_operands(component, *narrow), strips_.data(), count_, distances);
        list_doubtful(distances, problem_.is_diagonal ? distances : spare_.data());
      } else {
        doubtful_.resize(count_);
        std::iota(doubtful_.begin(), doubtful_.end(), 0);
      }
      if (doubtful_.empty()) return;
      const Index count = std::ssize(doubtful_);
      with_simd([&](auto width) {
        fill(
            Kernel<width(), double, double>{bands_}, count, [&](Index i) { return doubtful_[i]; },
            wide_strips_.data());
      });
      double* again = spare_.data() + length_;
      measure_strips(wide, wide_strips_.data(), count, again);
      for (Index i = 0; i < count; ++i) distances[doubtful_[i]] = again[i];
      redone_ += count;
    }
  }

  /// `mix`, for all the block's rows at once.
  void finish(std::span<const Component> components, const Results<Out>& out) {
    with_simd([&](auto width) { finish_with<width()>(components, out); });
  }

 private:
  /// Odd in cache lines, so that the components' rows do not evict one another.
  [[nodiscard]] Index stride() const { return length_ + 8; }

  static Operands<Stored, float> single_operands(const Component& component,
                                                 const Narrowed& narrow) {
    if constexpr (std::is_same_v<Stored, float>) {
      return {narrow.mean.data(), narrow.scale.data(), narrow.rest.data(), narrow.whitening};
    } else {
      return {component.mean.data(), component.scale.data(), nullptr, narrow.whitening};
    }
  }

  /// The last strip is filled up with copies of the last row.
  template <class K, class RowNumber, class T>
  void fill(const K& kernel, Index count, const RowNumber& number, T* strips) const {
    for (Index first = 0; first < count; first += K::kRows) {
      kernel.transpose(
          [&](Index i) { return rows_ + number(std::min(first + i, count - 1)) * bands_.dims; },
          strips + first * bands_.dims);
    }
  }

  /// It leaves the centred rows' squared lengths at the start of `spare_`.
  template <class S, class T>
  void measure_strips(const Operands<S, T>& operands, const S* strips, Index rows,
                      double* distances) {
    with_simd([&](auto width) {
      const Kernel<width(), S, T> kernel{bands_};
      constexpr Index kRows = decltype(kernel)::kRows;
      // The centred strips stay in the second cache while W passes by.
      const Index group = std::max<Index>(80 * kKiB / (bands_.dims * kRows * kBytes<T>), 1);
      for_pieces({0, ceil_div(rows, kRows)}, group, [&](Range some) {
        const Index first = some.begin * kRows;
        kernel.measure(operands, strips + first * bands_.dims, some.size(),
                       reinterpret_cast<T*>(centred_.data()), distances + first,
                       spare_.data() + first);
      });
    });
  }

  void list_doubtful(const double* distances, const double* sizes) {
    const Index count = with_simd([=, test = test_, rows = count_](auto /*width*/) {
      Index failures = 0;
      for (Index i = 0; i < rows; ++i) failures += test.holds(distances[i], sizes[i]) ? 0 : 1;
      return failures;
    });
    for (Index i = 0; i < count_ && count > 0; ++i) {
      if (!test_.holds(distances[i], sizes[i])) doubtful_.push_back(i);
    }
  }

  template <int kWidth>
  void finish_with(std::span<const Component> components, const Results<Out>& out) {
    using V = Vector<double, kWidth>::Type;
    constexpr Index kLanes = kWidth / sizeof(double);
    const Index count = std::ssize(components);
    const Index rows = count_;
    const Index step = stride();
    double* tops = spare_.data();
    double* totals = tops + length_;
    const auto put = [&](Out* to, Index first, Index spacing, const V& values) {
      for (Index lane = 0; lane < kLanes; ++lane) {
        if (first + lane < rows) to[(first + lane) * spacing] = static_cast<Out>(values[lane]);
      }
    };
    for (Index first = 0; first < rows; first += kLanes) {
      double* scores = scores_.data() + first;
      V top = V{} - std::numeric_limits<double>::infinity();
      V best{};
      V all{};
      for (Index k = 0; k < count; ++k) {
        const V loglik = components[k].peak - load_vector<V>(scores + k * step) / 2;
        const V score = loglik + components[k].log_weight;
        if (out.loglik != nullptr) put(out.loglik + k, first, count, loglik);
        all += loglik;
        best = score > top ? V{} + static_cast<double>(k) : best;
        top = score > top ? score : top;
        store_vector(score, scores + k * step);
      }
      for (Index lane = 0; lane < kLanes && first + lane < rows; ++lane)
        out.label[first + lane] =
            std::isfinite(all[lane]) ? static_cast<Index>(best[lane]) : kUnsettled;
      for (Index k = 0; k < count; ++k)
        store_vector(load_vector<V>(scores + k * step) - top, scores + k * step);
      store_vector(top, tops + first);
    }
    if (out.posterior == nullptr && out.logdensity == nullptr) return;
    for (Index k = 0; k < count; ++k)
      exp_each({scores_.data() + k * step, static_cast<std::size_t>(rows)},
               scores_.data() + k * step);
    for (Index first = 0; first < rows; first += kLanes) {
      const double* shares = scores_.data() + first;
      V total{};
      for (Index k = 0; k < count; ++k) total += load_vector<V>(shares + k * step);
      const V inverse = 1 / total;
      for (Index k = 0; k < count && out.posterior != nullptr; ++k)
        put(out.posterior + k, first, count, load_vector<V>(shares + k * step) * inverse);
      store_vector(total, totals + first);
    }
    if (out.logdensity == nullptr) return;
    log_each({totals, static_cast<std::size_t>(rows)}, totals);
    for (Index i = 0; i < rows; ++i) out.logdensity[i] = static_cast<Out>(tops[i] + totals[i]);
  }

  const Problem& problem_;
  Bands bands_;
  SingleTest test_{bands_.dims, kFloatRoundings};
  Index length_;
  Buffer<Stored> strips_;
  Buffer<double> wide_strips_;
  Buffer<std::byte> centred_;
  /// [component][row].
  Buffer<double> scores_;
  Buffer<double> spare_;
  std::vector<Stored> scratch_;
  std::vector<Index> doubtful_;
  const Stored* rows_ = nullptr;
  Index count_ = 0;
  Index redone_ = 0;
};

template <class Stored, class Out>
class CpuEngine final : public Engine<Out> {
 public:
  CpuEngine(Context& context, const Problem& problem, const std::vector<Component>& components)
      : context_(context),
        problem_(problem),
        components_(components),
        length_(blocks_of(problem, false).block_length) {
    const Index bytes = Scorer<Stored, Out>::bytes(problem, length_);
    context.require_memory(std::max(bytes, problem.least_memory),
                           "the model, with one block of rows,");
    const int workers = context.workers_within(context.resources().memory / 4, bytes);
    for (int worker = 0; worker < workers; ++worker) scorers_.emplace_back(problem, length_);
    context.keep_memory(workers * bytes);
  }

  void prepare() override {
    const Index size = problem_.is_single ? std::ssize(components_.front().whitening) : 0;
    whitenings_ = Buffer<float>(problem_.count() * size);
    narrow_.resize(problem_.count());
    for (Index i = 0; i < problem_.count() && problem_.is_single; ++i)
      narrow_[i] = narrowed(components_[i], whitenings_.data() + i * size);
  }

  void score(Range rows, const Results<Out>& out) override {
    const Index count = problem_.components;
    context_.parallel(
        rows, length_, static_cast<int>(scorers_.size()), [&](Range block, int worker) {
          auto& scorer = scorers_[worker];
          scorer.load(block);
          for (Index model = 0; model < problem_.models; ++model) {
            for (Index k = 0; k < count; ++k)
              scorer.measure(k, components_[model * count + k], narrow_[model * count + k]);
            scorer.finish(std::span(components_).subspan(model * count, count),
                          out.from(model * rows.size() + block.begin - rows.begin, count));
          }
          context_.advance(static_cast<double>(block.size()));
        });
    auto& redone = context_.total<Index>("redone");
    for (auto& scorer : scorers_) redone += scorer.take_redone();
    if (problem_.is_single) context_.report().details["distances_in_double"] = redone;
  }

 private:
  Context& context_;
  const Problem& problem_;
  const std::vector<Component>& components_;
  Index length_;
  Buffer<float> whitenings_;
  std::vector<std::optional<Narrowed>> narrow_;
  std::vector<Scorer<Stored, Out>> scorers_;
};

}  // namespace

Index cpu_scorer_bytes(const Problem& problem) {
  return Scorer<double, double>::bytes(problem, blocks_of(problem, false).block_length);
}

std::unique_ptr<AnyEngine> make_cpu_engine(Context& context, const Problem& problem,
                                           const std::vector<Component>& components) {
  if (!problem.is_single)
    return std::make_unique<CpuEngine<double, double>>(context, problem, components);
  if (problem.data.dtype().fits_float())
    return std::make_unique<CpuEngine<float, float>>(context, problem, components);
  return std::make_unique<CpuEngine<double, float>>(context, problem, components);
}

}  // namespace shardrun::gaussian
