// Coding rows and queries. `bound.hpp` has the arithmetic; here a warp shares its loops.
#include "search/cuda/code_layout.hpp"

namespace shardrun::search {
namespace {

using cuda::kWarpSize;

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

/// One lane's part in coding a row. All the warp's lanes make each call together.
template <class T>
class RowEncoder {
 public:
  /// Measures the row.
  __device__ RowEncoder(const Quantiser<T>& quantiser, const T* row)
      : quantiser_(quantiser), row_(row) {
    double square = 0;
    T peak = 0;
    for_each_value([&](int /*dim*/, T value) {
      peak = larger_size(peak, value);
      if (quantiser.metric == Metric::Cosine) square += static_cast<double>(value) * value;
    });
    peak = cuda::warp_reduce<kLanesPerRow>(peak, [](T a, T b) { return larger_size(a, b); });
    is_acceptable_ = is_acceptable_peak(quantiser.metric, peak);
    coder_ = RowCoder<T>(quantiser, row, cuda::warp_sum<kLanesPerRow>(square));

    T coded_peak = 0;
    T coded_square = 0;
    for_each_value([&](int dim, T value) {
      const T y = coder_.coordinate(dim, value);
      coded_peak = fmax(coded_peak, fabs(y));
      coded_square += y * y;
    });
    moments_.peak = cuda::warp_max<kLanesPerRow>(coded_peak);
    moments_.square = cuda::warp_sum<kLanesPerRow>(coded_square);
    scale_ = coder_.scale(moments_);
  }

  [[nodiscard]] __device__ bool is_acceptable() const { return is_acceptable_; }

  /// The codes of four dimensions.
  __device__ unsigned encode(int first) {
    if (first >= quantiser_.dims || scale_ == 0) return 0;
    const Quad<T> values = load(first);
    unsigned word = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const T y = coder_.coordinate(first + i, values.at[i]);
      const T code = nearest(y * scale_);
      word |= (static_cast<unsigned>(static_cast<int>(code)) & 0xFFU) << 8 * i;
      residual_ += (y * scale_ - code) * (y * scale_ - code);
      along_ += y * quantiser_.direction[first + i];
    }
    return word;
  }

  /// After all the codes.
  __device__ void write_terms(bool may_match, const CodesView& codes, Index place) {
    moments_.along = cuda::warp_sum<kLanesPerRow>(along_);
    const T residual = cuda::warp_sum<kLanesPerRow>(residual_);
    if (lane_in_row() > 0) return;
    Quad<float> terms[kMostTermQuads] = {};
    auto* flat = reinterpret_cast<float*>(terms);
    if (may_match) {
      coder_.write_terms(moments_, scale_, residual, flat, 1);
    } else {
      RowCoder<T>::write_fixed_terms(quantiser_, -INFINITY, flat, 1);
    }
    for (int quad = 0; quad < codes.term_quads; ++quad)
      reinterpret_cast<Quad<float>*>(codes.terms)[quad * codes.quad_stride + place] = terms[quad];
  }

 private:
  /// Past the row's end, the quantiser's arrays hold zeros too.
  [[nodiscard]] __device__ Quad<T> load(int first) const {
    const auto dims = static_cast<int>(quantiser_.dims);
    return dims % 4 == 0 ? load_aligned(row_ + first) : load_padded(row_, first, dims);
  }

  template <class Visit>
  __device__ void for_each_value(const Visit& visit) const {
#pragma unroll 2
    for (int first = 4 * lane_in_row(); first < quantiser_.dims; first += 4 * kLanesPerRow) {
      const Quad<T> values = load(first);
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(first + i, values.at[i]);
    }
  }

  const Quantiser<T>& quantiser_;
  const T* row_;
  RowCoder<T> coder_;
  Moments moments_;
  T scale_;
  T residual_ = 0;
  T along_ = 0;
  bool is_acceptable_;
};

/// A warp codes one group, and stores it a whole fragment at a time.
template <class T>
__global__ void __launch_bounds__(kThreads)
    encode_rows_kernel(const __grid_constant__ Quantiser<T> quantiser, RowsView<T> rows,
                       CodesView codes, Index groups, StageStatus* status) {
  const Index group = cuda::grid_thread() / kWarpSize;
  if (group >= groups) return;
  const Index upper_row = group * kGroupRows + row_in_warp();
  const Index lower_row = upper_row + kRowsAtOnce;
  RowEncoder<T> upper(quantiser, rows.values + min(upper_row, rows.count - 1) * quantiser.dims);
  RowEncoder<T> lower(quantiser, rows.values + min(lower_row, rows.count - 1) * quantiser.dims);
  for (int step = 0; step < codes.steps; ++step) {
    const int first = step * kStepDims + 4 * lane_in_row();
    codes.fragments[(group * codes.steps + step) * kWarpSize + cuda::lane_index()] = {
        upper.encode(first), lower.encode(first), upper.encode(first + 16),
        lower.encode(first + 16)};
  }
  const auto finish = [&](RowEncoder<T>& encoder, Index row) {
    const bool may_match = row < rows.count && (rows.allowed == nullptr || rows.allowed[row] != 0);
    if (may_match && !encoder.is_acceptable())
      cuda::lower_to(status->first_bad_row, rows.first + row);
    encoder.write_terms(may_match, codes, row);
  };
  finish(upper, upper_row);
  finish(lower, lower_row);
}

/// `code_query`'s loops, shared among a warp's lanes.
struct WholeWarp {
  template <class Visit>
  __device__ static void for_each(Index dims, const Visit& visit) {
#pragma unroll 1
    for (int d = cuda::lane_index(); d < dims; d += kWarpSize) visit(d);
  }
  __device__ static double total(double part) { return cuda::warp_sum(part); }

  template <class Term>
  __device__ static double sum(Index dims, const Term& term) {
    double part = 0;
    for_each(dims, [&](Index d) { part += term(d); });
    return total(part);
  }

  template <class Coordinate>
  __device__ static Moments measure(Index dims, const Coordinate& coordinate) {
    double peak = 0;
    const double square = sum(dims, [&](Index d) {
      const double y = coordinate(d);
      peak = fmax(peak, fabs(y));
      return y * y;
    });
    return {.peak = cuda::warp_max(peak), .square = square};
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    encode_queries_kernel(const __grid_constant__ Quantiser<T> quantiser, QueriesView queries,
                          std::int8_t* codes, QueryBound* bounds) {
  const auto query = static_cast<int>(cuda::grid_thread() / kWarpSize);
  if (query >= queries.count) return;
  const int steps = steps_of(quantiser.dims);
  const QueryBound bound =
      code_query<WholeWarp>(quantiser, queries.values + query * queries.stride,
                            queries.squares[query], [&](Index dim, std::int8_t code) {
                              codes[query_code_offset(query, static_cast<int>(dim), steps)] = code;
                            });
  if (cuda::lane_index() == 0) bounds[query] = bound;
}

}  // namespace

Index QueryCodes::bytes(Index count, Index dims) {
  return round_up(count, kGroupRows) * round_up(dims, kStepDims) + count * kBytes<QueryBound>;
}

QueryCodes::QueryCodes(cuda::Device& device, Index count, Index dims)
    : device_(&device),
      codes_(device, round_up(count, kGroupRows) * round_up(dims, kStepDims)),
      bounds_(device, count) {
  device.zero(codes_.bytes());  // The padding stays so.
}

template <class T>
void QueryCodes::encode(const Quantiser<T>& quantiser, const QueriesView& queries) {
  cuda::launch(*device_, encode_queries_kernel<T>,
               {.blocks = ceil_div(queries.count, kWarps), .threads = kThreads}, quantiser, queries,
               codes_.data(), bounds_.data());
}

Index RowCodes::row_bytes(Index dims, int term_count) {
  return round_up(dims, kStepDims) + round_up(term_count, 4) * kBytes<float>;
}

RowCodes::RowCodes(cuda::Device& device, Index rows, Index dims, int term_count)
    : device_(&device),
      rows_(round_up(rows, kTileRows)),
      steps_(steps_of(dims)),
      term_quads_(static_cast<int>(ceil_div(term_count, 4))),
      codes_(device, rows_ * steps_ * kStepDims),
      terms_(device, rows_ * term_quads_ * 4) {}

template <class T>
void RowCodes::encode(const Quantiser<T>& quantiser, const RowsView<T>& rows, Index first,
                      StageStatus* status) {
  const Index groups = (round_up(first + rows.count, kTileRows) - first) / kGroupRows;
  cuda::launch(*device_, encode_rows_kernel<T>,
               {.blocks = ceil_div(groups, kWarps), .threads = kThreads}, quantiser, rows,
               view_from(first, codes_.data(), terms_.data(), rows_, steps_, term_quads_), groups,
               status);
}

template void QueryCodes::encode(const Quantiser<float>&, const QueriesView&);
template void QueryCodes::encode(const Quantiser<double>&, const QueriesView&);
template void RowCodes::encode(const Quantiser<float>&, const RowsView<float>&, Index,
                               StageStatus*);
template void RowCodes::encode(const Quantiser<double>&, const RowsView<double>&, Index,
                               StageStatus*);

}  // namespace shardrun::search
