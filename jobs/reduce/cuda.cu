// The CUDA backend. A warp summarises a block in one pass, and a second kernel joins the blocks
// along the fixed tree, so that the host gets only the few subtrees that cover the rows.
#include <bit>
#include <optional>

#include "reduce/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::reduce {
namespace {

using cuda::DeviceArray;
using cuda::kWarpSize;

constexpr int kThreads = 128;
/// A lane adds this many values pairwise before a compensated step, and so rounds three times.
constexpr int kDepth = 8;
/// One launch joins this many levels of the tree.
constexpr int kLevels = 8;

template <class T>
struct Leaves {
  const T* values;
  Range rows;
  int columns;
  int block_length;
  /// The neighbouring lanes that take neighbouring columns: a power of two. The warp's other lanes
  /// share out the rows.
  int width;
  /// [block][column]
  Summary<Widened<T>>* summaries;
};

template <class Item>
__device__ Item from_lane_across(Item item, int distance) {
  unsigned words[sizeof(Item) / sizeof(unsigned)];
  memcpy(words, &item, sizeof(Item));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(cuda::kAllLanes, word, distance);
  memcpy(&item, words, sizeof(Item));
  return item;
}

/// Sums about an anchor, which hold if the values are finite and the anchor is typical of them.
template <class T>
struct Moments {
  using Value = Widened<T>;

  std::conditional_t<std::is_same_v<T, std::int32_t>, Index, decltype(Summary<Value>::sum)> sum{};
  double differences = 0;
  double squares = 0;
  T least;
  T most;

  __device__ void add(const T (&values)[kDepth], Value anchor) {
    Value wide[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      wide[i] = values[i];
      least = min(least, values[i]);
      most = max(most, values[i]);
      const double rest = std::is_same_v<T, std::int32_t> ? static_cast<double>(values[i]) - anchor
                                                          : difference(wide[i], anchor);
      differences += rest;
      squares = fma(rest, rest, squares);
      if constexpr (std::is_integral_v<T>) sum += wide[i];
    }
    if constexpr (std::is_floating_point_v<T>)
      sum +=
          ((wide[0] + wide[1]) + (wide[2] + wide[3])) + ((wide[4] + wide[5]) + (wide[6] + wide[7]));
  }

  __device__ void add(const Moments& other) {
    sum += other.sum;
    differences += other.differences;
    squares += other.squares;
    least = min(least, other.least);
    most = max(most, other.most);
  }
};

/// For a whole block. `values` has the column's first. With no count if the sums do not hold.
template <bool kIsLone, class T>
__device__ Summary<Widened<T>> summarise_fast(const Leaves<T>& leaves, const T* values,
                                              Index first) {
  const int width = kIsLone ? 1 : leaves.width;
  const int ways = kWarpSize / width;
  const T anchor = values[0];
  Moments<T> moments{.least = anchor, .most = anchor};
#pragma unroll(32 / kDepth * 4 / sizeof(T))
  for (int row = 0; row < (kIsLone ? Problem::kLongBlock : leaves.block_length);
       row += kDepth * ways) {
    alignas(16) T some[kDepth];
    constexpr int kSize = kIsLone ? cuda::Packet<T>::kSize : 1;
#pragma unroll
    for (int i = 0; i < kDepth / kSize; ++i) {
      if constexpr (kIsLone) {
        reinterpret_cast<uint4*>(some)[i] = __ldg(reinterpret_cast<const uint4*>(values + row) +
                                                  i * kWarpSize + cuda::lane_index());
      } else {
        some[i] = values[(row + i * ways + cuda::lane_index() / width) * leaves.columns];
      }
    }
    moments.add(some, anchor);
  }
  for (int distance = width; distance < kWarpSize; distance *= 2)
    moments.add(from_lane_across(moments, distance));

  Summary<Widened<T>> all{.count = leaves.block_length,
                          .sum = moments.sum,
                          .anchor = anchor,
                          .least = moments.least,
                          .most = moments.most,
                          .least_from = first,
                          .most_from = first};
  all.set_spread(moments.differences, moments.squares);
  // The spread has lost at most five bits to cancellation. NaN and infinity fail this.
  bool holds = moments.squares - 32 * all.spread <= 0;
  if constexpr (std::is_floating_point_v<T>) holds = holds && isfinite(all.sum.high);
  all.count = holds ? all.count : 0;
  return all;
}

template <class T>
__device__ __noinline__ void summarise_plainly(const Leaves<T>& leaves, const T* values, Range rows,
                                               Summary<Widened<T>>* out) {
  const int ways = kWarpSize / leaves.width;
  const int way = cuda::lane_index() / leaves.width;
  auto all = summarise(values + way * leaves.columns, (rows.size() - way + ways - 1) / ways,
                       ways * leaves.columns, rows.begin + way, ways);
  for (int distance = leaves.width; distance < kWarpSize; distance *= 2)
    all = joined(all, from_lane_across(all, distance));
  if (out != nullptr) *out = all;
}

template <bool kIsLone, class T>
__global__ void __launch_bounds__(kThreads)
    leaves_kernel(const __grid_constant__ Leaves<T> leaves) {
  const Index block = cuda::grid_thread() / kWarpSize;
  const Index start = block * leaves.block_length;
  if (start >= leaves.rows.size()) return;
  const Range rows{leaves.rows.begin + start,
                   min(leaves.rows.begin + start + leaves.block_length, leaves.rows.end)};
  const int column =
      kIsLone ? 0 : static_cast<int>(blockIdx.y) * leaves.width + cuda::lane_index() % leaves.width;
  const T* values = leaves.values + start * leaves.columns + min(column, leaves.columns - 1);
  const bool writes = cuda::lane_index() < leaves.width && column < leaves.columns;
  auto* out = leaves.summaries + block * leaves.columns + column;

  bool is_done = false;
  if (rows.size() == leaves.block_length) {
    const auto all = summarise_fast<kIsLone>(leaves, values, rows.begin);
    is_done = all.count > 0;
    if (writes && is_done) *out = all;
  }
  if (__any_sync(cuda::kAllLanes, writes && !is_done))
    summarise_plainly(leaves, values, rows, writes && !is_done ? out : nullptr);
}

/// The nodes `levels` above these that they cover wholly.
SHARDRUN_PORTABLE Range parents_of(Range nodes, int levels) {
  return {ceil_div(nodes.begin, Index{1} << levels), nodes.end >> levels};
}

/// Joins `values`, which are [node][column], into `parents` for eight levels higher. A subtree
/// whose sibling is missing goes to `edges`, as [level][whether it is a right child][column].
template <class Value>
__global__ void __launch_bounds__(1 << kLevels)
    join_kernel(const Summary<Value>* values, Range nodes, Summary<Value>* parents,
                Summary<Value>* edges) {
  alignas(Summary<Value>) __shared__ std::byte bytes[sizeof(Summary<Value>) << kLevels];
  auto* shared = reinterpret_cast<Summary<Value>*>(bytes);
  const Index node = (nodes.begin >> kLevels << kLevels) + cuda::grid_thread();
  const auto place = [&](Index row) { return row * gridDim.y + blockIdx.y; };
  bool is_live = node >= nodes.begin && node < nodes.end;
  Summary<Value> own;
  if (is_live) own = values[place(node - nodes.begin)];
  for (int level = 0; level < kLevels; ++level) {
    const Index span = Index{1} << level;
    const bool is_right = (node & span) != 0;
    if (is_live && (is_right ? node - span < nodes.begin : node + 2 * span > nodes.end)) {
      edges[place(2 * level + (is_right ? 1 : 0))] = own;
      is_live = false;
    }
    if (is_live && is_right) shared[threadIdx.x] = own;
    is_live = is_live && !is_right;
    __syncthreads();
    if (is_live) own = joined(own, shared[threadIdx.x + span]);
  }
  if (is_live) parents[place((node >> kLevels) - parents_of(nodes, kLevels).begin)] = own;
}

template <class T>
class CudaEngine final : public Engine<Widened<T>> {
 public:
  using Leaf = Summary<Widened<T>>;

  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        window_(context.window_length(problem.blocks(), problem.group() * (kBytes<T> + 2))) {
    const Range shard = context.shard(problem.blocks());
    const Index columns = problem.columns();
    if (columns == problem.group()) {
      whole_rows_.emplace(device_, problem.values,
                          Range{shard.begin * columns, shard.end * columns}, window_ * columns,
                          context.resources().memory / 2);
    }
  }

  void summarise(Range rows, Range columns, const Engine<Widened<T>>::Add& add) override {
    const Index count = columns.size();
    const auto take = [&](const T* values, Range some) {
      add(fold(values, some, count));
      context_.advance(static_cast<double>(some.size() * count));
    };
    if (whole_rows_) {
      return whole_rows_->for_pieces_of({rows.begin * count, rows.end * count}, [&](Range some) {
        take(whole_rows_->elements(some), {some.begin / count, some.end / count});
      });
    }
    for_pieces(rows, window_, [&](Range some) {
      take(cuda::to_device(device_, problem_.read(some, columns, scratch_)).data(), some);
    });
  }

 private:
  Subtrees<Leaf> fold(const T* values, Range rows, Index columns) {
    const Index length = problem_.blocks().block_length;
    const Range blocks{rows.begin / length, ceil_div(rows.end, length)};
    const auto width =
        static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(columns), kWarpSize));
    DeviceArray<Leaf> nodes(device_, blocks.size() * columns);
    cuda::launch(
        device_, problem_.columns() == 1 ? leaves_kernel<true, T> : leaves_kernel<false, T>,
        {.blocks = ceil_div(blocks.size(), kThreads / kWarpSize),
         .threads = kThreads,
         .layers = ceil_div(columns, width)},
        {values, rows, static_cast<int>(columns), static_cast<int>(length), width, nodes.data()});

    const auto levels = static_cast<int>(std::bit_width<std::uint64_t>(blocks.size()));
    const DeviceArray<Leaf> edges(device_, 2 * levels * columns);
    for (int level = 0; !parents_of(blocks, level).empty(); level += kLevels) {
      const Range own = parents_of(blocks, level);
      DeviceArray<Leaf> parents(device_, (own.size() >> kLevels) * columns);
      cuda::launch(device_, join_kernel<Widened<T>>,
                   {.blocks = ceil_div(own.end, 1 << kLevels) - (own.begin >> kLevels),
                    .threads = 1 << kLevels,
                    .layers = columns},
                   nodes.data(), own, parents.data(), edges.data() + 2 * level * columns);
      nodes = std::move(parents);
    }

    const auto found = device_.download(edges.data(), edges.size());
    Subtrees<Leaf> trees;
    for (Index column = 0; column < columns; ++column) {
      for (Index first = blocks.begin; first < blocks.end; first += trees.back().span) {
        const int level =
            std::countr_zero(first | std::bit_floor<std::uint64_t>(blocks.end - first));
        trees.push_back({column, first, Index{1} << level,
                         found[(2 * level + (first >> level) % 2) * columns + column]});
      }
    }
    return trees;
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Index window_;
  std::optional<cuda::Column<T>> whole_rows_;
  std::vector<T> scratch_;
};

}  // namespace

AnyEngine* shardrun_reduce_cuda_engine(Context& context, const Problem& problem) {
  return with_compute_type(problem.values.dtype(), [&]<class T>(T /*type*/) -> AnyEngine* {
    return new CudaEngine<T>(context, problem);
  });
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_reduce_cuda_engine);

}  // namespace shardrun::reduce
