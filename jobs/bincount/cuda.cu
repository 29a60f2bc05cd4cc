// The CUDA backend: integer atomics, which give the same bits in any order.
#include <cfloat>

#include "bincount/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::bincount {
namespace {

using cuda::DeviceArray;

/// A small table is copied until it has this many places, so that threads seldom meet at one.
constexpr Index kSpreadPlaces = 256 * kKiB;

/// A WeightSum's digits, in pieces of 27 bits that 64-bit atomics can add.
struct Pieces {
  static constexpr int kBits = 27;
  static constexpr int kPerDigit = 3;
  Index place;
  Index sums[2 * kPerDigit];
};

/// Each thread takes a few rows, a grid apart, and reports the bins that they need.
template <class T>
struct Survey {
  static constexpr Index kRowsEach = 64;
  const T* values;
  const double* weights;
  Index count;
  Index limit;
  /// Past `limit` if a row is bad.
  Index* bins_needed;

  __device__ void operator()(Index thread) const {
    Index needed = 0;
    for (Index i = thread; i < count; i += ceil_div(count, kRowsEach)) {
      const Index bin = bin_of(values[i], limit);
      const bool is_bad = bin < 0 || (weights != nullptr && !(std::fabs(weights[i]) <= DBL_MAX));
      if (is_bad || bin >= needed) needed = is_bad ? limit + 1 : bin + 1;
    }
    cuda::raise_to(*bins_needed, needed);
  }
};

/// Where a row's bin lies in the copied table.
template <class T>
struct Places {
  const T* values;
  Index bins;
  /// A power of two.
  Index copies;

  __device__ Index operator()(Index row) const {
    return (row & (copies - 1)) * bins + static_cast<Index>(values[row]);
  }
};

template <class T>
struct Count {
  Places<T> place;
  Index* table;
  __device__ void operator()(Index row) const { cuda::add_to(table[place(row)], 1); }
};

/// The first round finds each bin's highest digit, and the second adds.
template <class T>
struct Weigh {
  Places<T> place;
  const double* weights;
  Pieces* table;
  bool adds;

  __device__ void operator()(Index row) const {
    const WeightSum weight = WeightSum::of(weights[row]);
    Pieces& bin = table[place(row)];
    if (!adds) return cuda::raise_to(bin.place, weight.place());
    WeightSum aligned{bin.place, 0};
    aligned += weight;
    for (int digit = 0; digit < 2; ++digit) {
      Wide rest = digit == 0 ? aligned.high >> WeightSum::kPlaceBits : aligned.low;
      for (int i = 0; i < Pieces::kPerDigit && rest != 0; ++i, rest >>= Pieces::kBits) {
        const bool is_last = i + 1 == Pieces::kPerDigit;
        cuda::add_to(bin.sums[digit * Pieces::kPerDigit + i],
                     static_cast<Index>(is_last ? rest : rest & ((1 << Pieces::kBits) - 1)));
      }
    }
  }
};

__device__ inline Index as_bin(Index count) {
  return count;
}

__device__ inline WeightSum as_bin(const Pieces& pieces) {
  const auto digit = [](const Index* sums) {
    return (Wide{sums[2]} * (1 << Pieces::kBits) + sums[1]) * (1 << Pieces::kBits) + sums[0];
  };
  return {digit(pieces.sums) * (1 << WeightSum::kPlaceBits) + pieces.place,
          digit(pieces.sums + Pieces::kPerDigit)};
}

__device__ inline WeightSum as_bin(const WeightSum& sum) {
  return sum;
}

template <class Part, class Bin>
struct AddCopies {
  const Part* parts;
  Index bins;
  Index copies;
  Bin* table;

  __device__ void operator()(Index bin) const {
    for (Index copy = 0; copy < copies; ++copy) table[bin] += as_bin(parts[copy * bins + bin]);
  }
};

template <class T, class Bin>
class CudaEngine final : public Engine<Bin> {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        window_(context.window_length(problem.blocks(), 32)) {
    // The tables may take the other half.
    const Index budget = context.resources().memory / (problem.weights ? 4 : 2);
    const Range shard = context.shard(problem.blocks());
    values_.emplace(device_, problem.values, shard, window_, budget);
    if (problem.weights) weights_.emplace(device_, *problem.weights, shard, window_, budget);
  }

  std::vector<Bin> count(Range rows) override {
    DeviceArray<Bin> table;
    for_pieces(rows, window_, [&](Range some) {
      count_window(some, table);
      context_.advance(static_cast<double>(some.size()));
      context_.poll();
    });
    const auto bins = static_cast<Index>(context_.team().max(static_cast<double>(table.size())));
    if (bins == 0) return {};
    extend(table, bins);
    const DeviceArray<Bin> received(device_, context_.team().size() > 1 ? bins : 0);
    context_.team().for_tree_rounds([&](int to, int from) {
      device_.exchange(table.bytes(), to, received.bytes(), from);
      if (from != Team::kNobody) add(received, 1, table);
    });
    return device_.download(table.data(), context_.is_root() ? bins : 0);
  }

 private:
  using Part = std::conditional_t<std::is_same_v<Bin, Index>, Index, Pieces>;

  template <class From>
  void add(const DeviceArray<From>& parts, Index copies, DeviceArray<Bin>& table) {
    cuda::for_each(device_, parts.size() / copies,
                   AddCopies<From, Bin>{parts.data(), parts.size() / copies, copies, table.data()});
  }

  void extend(DeviceArray<Bin>& table, Index bins) {
    if (bins <= table.size()) return;
    DeviceArray<Bin> longer(device_, bins);
    device_.zero(longer.bytes());
    add(table, 1, longer);
    table = std::move(longer);
  }

  void count_window(Range rows, DeviceArray<Bin>& table) {
    const T* values = values_->elements(rows);
    const double* weights = weights_ ? weights_->elements(rows) : nullptr;
    const DeviceArray<Index> needed(device_, 1);
    device_.zero(needed.bytes());
    cuda::for_each(device_, ceil_div(rows.size(), Survey<T>::kRowsEach),
                   Survey<T>{values, weights, rows.size(), problem_.limit(), needed.data()});
    const Index bins = device_.download(needed.data(), 1).front();
    if (bins > problem_.limit()) problem_.refuse_rows(rows);
    extend(table, bins);

    Places<T> place{values, bins, 1};
    while (2 * place.copies * bins <=
               std::min({kSpreadPlaces, problem_.bins_that_fit, rows.size()}) &&
           place.copies < 256)
      place.copies *= 2;
    const DeviceArray<Part> parts(device_, place.copies * bins);
    device_.zero(parts.bytes());
    if constexpr (std::is_same_v<Bin, Index>) {
      cuda::for_each(device_, rows.size(), Count<T>{place, parts.data()});
    } else {
      for (const bool adds : {false, true})
        cuda::for_each(device_, rows.size(), Weigh<T>{place, weights, parts.data(), adds});
    }
    add(parts, place.copies, table);
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Index window_;
  std::optional<cuda::Column<T>> values_;
  std::optional<cuda::Column<double>> weights_;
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

Engine<WeightSum>* shardrun_bincount_cuda_sums(Context& context, const Problem& problem) {
  return make_engine<WeightSum>(context, problem);
}

}  // namespace shardrun::bincount
