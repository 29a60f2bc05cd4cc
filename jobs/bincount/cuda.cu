// The CUDA backend: integer atomics, which give the same bits in any order. A thread block keeps
// the low bins in shared memory, and adds to the others where they lie.
//
// Counts take one pass. Weights take two, since a bin's place must be known before it is added to.
#include <cfloat>

#include "bincount/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::bincount {
namespace {

using cuda::DeviceArray;
using cuda::Packet;

constexpr int kThreads = 512;
constexpr int kPacketsInFlight = 4;
/// Small enough for a multiprocessor to run several blocks.
constexpr Index kSharedBytes = 48 * kKiB;

// A tally adds a row to a `Local` bin in shared memory, which starts as zero, or to a bin of the
// table. `flush` adds the former to the latter, and `is_used` says whether a row has reached it.

struct CountRows {
  using Local = unsigned;
  Index* table;

  __device__ static bool accepts(double /*weight*/) { return true; }
  __device__ static bool is_used(Local local) { return local > 0; }
  __device__ static void add(Local& local, int /*bin*/, double /*weight*/) {
    atomicAdd(&local, 1U);
  }
  __device__ void add(Index bin, double /*weight*/) const { cuda::add_to(table[bin], 1); }
  __device__ void flush(Local local, int bin) const { cuda::add_to(table[bin], local); }
};

/// Finds each bin's highest place, plus one.
struct FindPlaces {
  using Local = int;
  int* places;

  __device__ static void raise(int& place, int least) {
    if (*static_cast<volatile int*>(&place) < least) atomicMax(&place, least);
  }
  __device__ static bool accepts(double weight) { return fabs(weight) <= DBL_MAX; }
  __device__ static bool is_used(Local local) { return local > 0; }
  __device__ static void add(Local& local, int /*bin*/, double weight) {
    raise(local, WeightSum::place_of(weight) + 1);
  }
  __device__ void add(Index bin, double weight) const { add(places[bin], 0, weight); }
  __device__ void flush(Local local, int bin) const { raise(places[bin], local); }
};

/// Each addition passes on its own carry, so the sum is right whatever comes between.
template <class Word>
__device__ void add_atomically(Wide& sum, Wide term) {
  auto rest = static_cast<UnsignedWide>(term);
#pragma unroll
  for (unsigned i = 0; i < sizeof(Wide) / sizeof(Word); ++i) {
    const auto word = static_cast<Word>(rest);
    rest >>= 8 * sizeof(Word);
    if (word != 0 &&
        static_cast<Word>(atomicAdd(reinterpret_cast<Word*>(&sum) + i, word) + word) < word)
      ++rest;
  }
}

struct AddWeights {
  using Local = WeightSum;
  const int* places;
  WeightSum* table;

  template <class Word>
  __device__ static void add_digits(WeightSum& sum, const WeightSum& term) {
    add_atomically<Word>(sum.high, term.high - term.place());
    add_atomically<Word>(sum.low, term.low);
  }
  [[nodiscard]] __device__ WeightSum aligned(Index bin, double weight) const {
    return WeightSum{__ldg(places + bin) - 1, 0} += WeightSum::of(weight);
  }

  __device__ static bool accepts(double /*weight*/) { return true; }
  __device__ static bool is_used(const Local& local) { return (local.high | local.low) != 0; }
  /// Shared memory has no native addition of 64 bits.
  __device__ void add(Local& local, int bin, double weight) const {
    add_digits<unsigned>(local, aligned(bin, weight));
  }
  __device__ void add(Index bin, double weight) const {
    add_digits<unsigned long long>(table[bin], aligned(bin, weight));
  }
  __device__ void flush(const Local& local, int bin) const {
    add_digits<unsigned long long>(table[bin], local);
  }
};

template <class T>
struct Rows {
  const T* values;
  const double* weights;
  unsigned count;
  /// Only these bins are tallied, and those below `shared_bins` in shared memory.
  Range bins;
  int shared_bins;
  Index limit;
  /// Raised to the bins that the rows need, or past `limit` if one is bad.
  Index* needed;
};

template <class T, class Tally>
__global__ void __launch_bounds__(kThreads) tally_kernel(Rows<T> rows, Tally tally) {
  using Local = Tally::Local;
  extern __shared__ WeightSum shared[];
  auto* locals = reinterpret_cast<Local*>(shared);
  for (int bin = static_cast<int>(threadIdx.x); bin < rows.shared_bins; bin += kThreads)
    locals[bin] = {};
  __syncthreads();

  Index needed = 0;
  bool is_good = true;
  const auto add = [&](T value, double weight) {
    is_good = tally.accepts(weight) && is_good;
    const auto low = static_cast<int>(value);
    if (static_cast<unsigned>(low) < static_cast<unsigned>(rows.shared_bins) && low == value)
      return tally.add(locals[low], low, weight);
    const Index bin = bin_of(value, rows.limit);
    needed = max(needed, bin < 0 ? rows.limit + 1 : bin + 1);
    if (bin >= rows.bins.begin && bin < rows.bins.end) tally.add(bin, weight);
  };
  constexpr bool kWeighs = !std::is_same_v<Tally, CountRows>;
  // A thread takes as many rows at once as fill a packet of the widest column.
  constexpr int kSize = kWeighs ? Packet<double>::kSize : Packet<T>::kSize;
  // Adding a weight is long enough to hide the loads.
  constexpr int kAhead = std::is_same_v<Tally, AddWeights> ? 2 : kPacketsInFlight;
  constexpr unsigned kTile = kAhead * kThreads * kSize;
  const unsigned whole = rows.count / kTile * kTile;
  for (unsigned first = blockIdx.x * kTile + threadIdx.x * kSize; first < whole;
       first += gridDim.x * kTile) {
    Packet<T, kSize> values[kAhead];
    Packet<double, kWeighs ? kSize : 1> weights[kAhead]{};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const unsigned row = first + i * kThreads * kSize;
      values[i] = *reinterpret_cast<const Packet<T, kSize>*>(rows.values + row);
      if constexpr (kWeighs)
        weights[i] = *reinterpret_cast<const Packet<double>*>(rows.weights + row);
    }
#pragma unroll
    for (int i = 0; i < kAhead * kSize; ++i)
      add(values[i / kSize].at[i % kSize], weights[i / kSize].at[kWeighs ? i % kSize : 0]);
  }
  for (unsigned row = whole + cuda::grid_thread(); row < rows.count; row += cuda::grid_threads())
    add(rows.values[row], kWeighs ? rows.weights[row] : 0);
  __syncthreads();

  for (int bin = static_cast<int>(threadIdx.x); bin < rows.shared_bins; bin += kThreads) {
    if (!tally.is_used(locals[bin])) continue;
    tally.flush(locals[bin], bin);
    needed = max(needed, Index{bin} + 1);
  }
  needed = cuda::warp_max(is_good ? needed : rows.limit + 1);
  if (cuda::lane_index() == 0) cuda::raise_to(*rows.needed, needed);
}

template <class Bin>
void add_table(cuda::Device& device, const Bin* from, Index bins, Bin* into) {
  cuda::for_each(device, bins, [=] __device__(Index bin) { into[bin] += from[bin]; });
}

/// Moves each bin up to its new place, which drops its lower digits.
void align_table(cuda::Device& device, const int* places, Index bins, WeightSum* table) {
  cuda::for_each(device, bins, [=] __device__(Index bin) {
    if (places[bin] > 0) table[bin] += WeightSum{places[bin] - 1, 0};
  });
}

template <class T, class Bin>
class CudaEngine final : public Engine<Bin> {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        needed_(device_, 1),
        room_(std::min(problem.limit(), kSharedBytes / kBytes<int>)) {
    // The tables may take the other half.
    const Index fit = (context.resources().memory / 2 - 8) / (kBytes<T> + (kIsWeighted ? 8 : 0));
    const Index window = context.window_length(problem.blocks(), 32);
    const Range shard = context.shard(problem.blocks());
    values_.emplace(device_, problem.values, shard, window, fit * kBytes<T>);
    if (problem.weights) weights_.emplace(device_, *problem.weights, shard, window, fit * 8);
  }

  std::vector<Bin> count(Range rows) override {
    table_ = {};
    places_ = {};
    make_room(room_);
    device_.zero(needed_.bytes());
    Index bins = 0;
    values_->for_pieces_of(rows, [&](Range some) {
      bins = tally(some);
      context_.advance(static_cast<double>(some.size()));
      context_.poll();
    });

    bins = static_cast<Index>(context_.team().max(static_cast<double>(bins)));
    if (bins == 0) return {};
    make_room(bins);
    const DeviceArray<Bin> received(device_, context_.team().size() > 1 ? bins : 0);
    device_.for_tree_rounds(bins * kBytes<Bin>, [&](int to, int from) {
      device_.exchange(table_.bytes().first(bins * sizeof(Bin)), to, received.bytes(), from);
      if (from != Team::kNobody) add_table(device_, received.data(), bins, table_.data());
    });
    return device_.download(table_.data(), context_.is_root() ? bins : 0);
  }

 private:
  static constexpr bool kIsWeighted = std::is_same_v<Bin, WeightSum>;

  template <class Item>
  void extend(DeviceArray<Item>& items, Index size) {
    if (size <= items.size()) return;
    DeviceArray<Item> longer(device_, size);
    device_.zero(longer.bytes());
    add_table(device_, items.data(), items.size(), longer.data());
    items = std::move(longer);
  }

  void make_room(Index bins) {
    room_ = std::max(room_, bins);
    extend(table_, room_);
    if (kIsWeighted) extend(places_, room_);
  }

  template <class Tally>
  void launch(const T* values, const double* weights, Index count, Range bins, const Tally& tally) {
    constexpr Index kEach = kBytes<typename Tally::Local>;
    const Index shared_bins = bins.begin > 0 ? 0 : std::min(bins.end, kSharedBytes / kEach);
    const auto kernel = tally_kernel<T, Tally>;
    const Index blocks = std::min(cuda::resident_blocks(device_, kernel, kThreads, kSharedBytes),
                                  ceil_div(count, 16 * kThreads));
    cuda::launch(device_, kernel, {blocks, kThreads, shared_bins * kEach},
                 {values, weights, static_cast<unsigned>(count), bins,
                  static_cast<int>(shared_bins), problem_.limit(), needed_.data()},
                 tally);
  }

  /// Returns the bins that all rows so far have needed.
  Index tally(Range rows) {
    const T* values = values_->elements(rows);
    const double* weights = kIsWeighted ? weights_->elements(rows) : nullptr;
    const auto survey = [&](Range bins) {
      if constexpr (kIsWeighted) {
        launch(values, weights, rows.size(), bins, FindPlaces{places_.data()});
      } else {
        launch(values, weights, rows.size(), bins, CountRows{table_.data()});
      }
    };
    survey({0, room_});
    const Index needed = device_.download(needed_.data(), 1).front();
    if (needed > problem_.limit()) problem_.refuse_rows(rows);
    if (const Range missed{room_, needed}; !missed.empty()) {
      make_room(needed);
      survey(missed);
    }
    if constexpr (kIsWeighted) {
      align_table(device_, places_.data(), needed, table_.data());
      launch(values, weights, rows.size(), {0, needed}, AddWeights{places_.data(), table_.data()});
    }
    return needed;
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  /// They keep equally many rows on the GPU.
  std::optional<cuda::Column<T>> values_;
  std::optional<cuda::Column<double>> weights_;
  DeviceArray<Index> needed_;
  /// The table's length. It outlasts a count, so that the next need not grow.
  Index room_;
  DeviceArray<Bin> table_;
  DeviceArray<int> places_;
};

/// Every value that has a bin is exact in float64.
template <class Bin>
Engine<Bin>* make_engine(Context& context, const Problem& problem) {
  if (problem.values.dtype().converts_to(kDType<std::int32_t>))
    return new CudaEngine<std::int32_t, Bin>(context, problem);
  return new CudaEngine<double, Bin>(context, problem);
}

}  // namespace

Engine<Index>* shardrun_bincount_cuda_counts(Context& context, const Problem& problem) {
  return make_engine<Index>(context, problem);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_bincount_cuda_counts);

Engine<WeightSum>* shardrun_bincount_cuda_sums(Context& context, const Problem& problem) {
  return make_engine<WeightSum>(context, problem);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_bincount_cuda_sums);

}  // namespace shardrun::bincount
