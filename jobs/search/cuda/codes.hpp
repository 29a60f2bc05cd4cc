// The screen's codes on the GPU. This interface is all that the engine knows of their format, which
// is in `code_layout.hpp`.
#pragma once

#include "search/bound.hpp"
#include "search/cuda/lists.hpp"
#include "search/cuda/vectors.hpp"

namespace shardrun::search {

/// Rows are coded in groups of this many.
inline constexpr int kGroupRows = 16;

class QueryCodes {
 public:
  /// What `count` queries take.
  static Index bytes(Index count, Index dims);

  QueryCodes() = default;
  QueryCodes(cuda::Device& device, Index count, Index dims);

  /// The quantiser's arrays are on the GPU.
  template <class T>
  void encode(const Quantiser<T>& quantiser, const QueriesView& queries);

 private:
  friend class RowCodes;

  cuda::Device* device_ = nullptr;
  cuda::DeviceArray<std::int8_t> codes_;
  cuda::DeviceArray<QueryBound> bounds_;
};

class RowCodes {
 public:
  /// What a row takes. A store holds whole tiles.
  static Index row_bytes(Index dims, int term_count);

  RowCodes() = default;
  RowCodes(cuda::Device& device, Index rows, Index dims, int term_count);

  /// Codes `rows` into the places from `first` on, which starts a group. The rest of their last
  /// tile matches nothing. It reports a row that is not acceptable in `status`.
  template <class T>
  void encode(const Quantiser<T>& quantiser, const RowsView<T>& rows, Index first,
              StageStatus* status);

  /// Makes candidates of the stage's rows whose bounds reach a query's K-th score. The stage counts
  /// its tiles from place `first`, which starts one.
  void screen(Index first, const QueryCodes& queries, const Lists& lists, const Stage& stage) const;

 private:
  cuda::Device* device_ = nullptr;
  Index rows_ = 0;
  int steps_ = 0;
  int term_quads_ = 0;
  cuda::DeviceArray<std::int8_t> codes_;
  cuda::DeviceArray<float> terms_;
};

}  // namespace shardrun::search
