// A rank's rows on the GPU: those that stay there, and a window through which the rest stream.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "search/cuda/codes.hpp"
#include "search/quantiser.hpp"
#include "shardrun/cuda/double_buffer.hpp"

namespace shardrun::search {

/// A run of rows that is ready to be searched.
template <class T>
struct ReadyRows {
  /// Its `values` are null if only the codes are on the GPU.
  RowsView<T> rows;
  /// Null in a scan. The run's codes start at place `first_code`.
  const RowCodes* codes;
  Index first_code;
  /// Whether the planes stand in for the codes.
  bool takes_planes = false;
};

template <class T>
class DeviceShard {
 public:
  DeviceShard(Context& context, cuda::Device& device, const Problem& problem)
      : context_(context),
        device_(device),
        problem_(problem),
        rows_(context.shard(problem.blocks())) {}

  /// What a window of this many rows takes, with the quantiser.
  [[nodiscard]] Index window_bytes(Index rows) const {
    const Index values = rows * (2 * value_bytes() + 1);
    if (!screens()) return values;
    return values + round_up(rows, kTileRows) * RowCodes::row_bytes(problem_.dims(), kMostTerms) +
           3 * round_up(problem_.dims(), FittedQuantiser<T>::kPadding) * kBytes<T>;
  }

  /// Spends `budget` on codes first: with them alone, a GPU holds four times the rows.
  /// `window_rows` is whole groups.
  void load(Index window_rows, Index budget, StageStatus* status) {
    const Index dims = problem_.dims();
    window_rows_ = window_rows;
    status_ = status;
    if (screens()) {
      const FittedQuantiser<T> fitted(problem_, rows_, Grid{});
      quantiser_arrays_ = cuda::to_device(device_, fitted.arrays());
      quantiser_ = fitted.over(quantiser_arrays_.data());
    }
    const auto rows_within = [&](Index row_bytes) {
      const Index fit = std::max<Index>(budget, 0) / row_bytes / kPlaneRows * kPlaneRows;
      const Index count = std::min(fit, rows_.size());
      budget -= round_up(count, kTileRows) * row_bytes;
      return count;
    };
    const int terms = quantiser_.term_count();
    const Index coded =
        problem_.method == Method::Screen ? rows_within(RowCodes::row_bytes(dims, terms)) : 0;
    // A scan needs the mask beside the rows. The codes have it built in.
    const bool keeps_mask = problem_.allow && coded < rows_.size();
    stored_values_ = keeps_mask ? nullptr
                                : reinterpret_cast<const T*>(device_.in_place(
                                      problem_.gallery, elements_of(rows_), kDType<T>));
    const bool copies = stored_values_ == nullptr;
    const Index stored = copies ? rows_within(value_bytes() + (keeps_mask ? 1 : 0)) : rows_.size();
    coded_end_ = rows_.begin + coded;
    stored_end_ = rows_.begin + stored;
    kept_codes_ = RowCodes(device_, coded, dims, terms);
    stored_ = {device_, copies ? stored * dims : 0};
    if (copies) stored_values_ = stored_.data();
    streamed_.emplace(device_, problem_.gallery, elements_of({stored_end_, rows_.end}),
                      window_rows * dims);
    window_codes_ =
        RowCodes(device_, screens() && coded_end_ < rows_.end ? window_rows : 0, dims, terms);
    window_mask_ = {device_, problem_.allow ? window_rows : 0};
    stored_mask_ = {device_, keeps_mask ? stored : 0};

    for (Index begin = rows_.begin; begin < std::max(coded_end_, stored_end_);) {
      const Range piece =
          clip({begin, begin + (begin < stored_end_ && !problem_.allow ? 16 : 1) * window_rows});
      const Index place = begin - rows_.begin;
      if (begin < stored_end_ && copies)
        streamed_->copy(elements_of(piece), stored_.data() + place * dims);
      if (begin < stored_end_ && keeps_mask) upload_mask(piece, stored_mask_.data() + place);
      if (begin < coded_end_) kept_codes_.encode(quantiser_, values(piece), place, status_);
      context_.advance(static_cast<double>(piece.size()));
      context_.poll();
      begin = piece.end;
    }
    context_.report().details["coded_rows"] = coded;
    context_.report().details["stored_rows"] = stored;
  }

  [[nodiscard]] bool screens() const { return problem_.method != Method::Scan; }
  [[nodiscard]] Range rows() const { return rows_; }
  [[nodiscard]] Range uncoded_rows() const { return {coded_end_, rows_.end}; }
  [[nodiscard]] bool has_all_codes() const { return coded_end_ == rows_.end; }
  [[nodiscard]] bool has_all_values() const { return stored_end_ == rows_.end; }
  /// Whether some rows are on the GPU as int8 codes alone.
  [[nodiscard]] bool lacks_values() const { return stored_end_ < coded_end_; }
  [[nodiscard]] Index window_rows() const { return window_rows_; }
  [[nodiscard]] const Quantiser<T>& quantiser() const { return quantiser_; }

  /// The start of `wanted` that can be made ready in one go.
  [[nodiscard]] Range clip(Range wanted) const {
    Index end = std::min(wanted.end, rows_.end);
    for (const Index edge : {coded_end_, stored_end_}) {
      if (wanted.begin < edge) end = std::min(end, edge);
    }
    const bool needs_window = wanted.begin >= (screens() ? coded_end_ : stored_end_);
    return {wanted.begin, needs_window ? std::min(end, wanted.begin + window_rows_) : end};
  }

  /// The start of `wanted` whose values are all on the GPU, or all on the host.
  [[nodiscard]] RowsView<T> stored_run(Range wanted) const {
    if (wanted.begin < stored_end_) wanted.end = std::min(wanted.end, stored_end_);
    return {stored_values(wanted), nullptr, wanted.begin, wanted.size()};
  }

  /// Brings a clipped piece to the window, and codes it, as far as that is needed.
  ReadyRows<T> ready(Range piece) {
    if (piece.begin < coded_end_) {
      return {{stored_values(piece), nullptr, piece.begin, piece.size()},
              &kept_codes_,
              piece.begin - rows_.begin};
    }
    const RowsView<T> rows = values(piece);
    if (!screens()) return {rows, nullptr, 0};
    window_codes_.encode(quantiser_, rows, 0, status_);
    return {rows, &window_codes_, 0};
  }

  /// Fetches up to a window of rows from the host. `row_of(i)` is the gallery row for place i.
  template <class RowOf>
  const T* gather(Index count, const RowOf& row_of) {
    const Index dims = problem_.dims();
    std::vector<T> gathered(count * dims);
    context_.parallel(
        {0, count}, 256, context_.resources().threads, [&](Range some, int /*worker*/) {
          for (Index i = some.begin; i < some.end; ++i)
            problem_.gallery.copy_to(row_of(i) * dims, std::span(gathered).subspan(i * dims, dims));
        });
    device_.upload<T>(gathered, streamed_->window());
    return streamed_->window();
  }

 private:
  [[nodiscard]] Index value_bytes() const { return problem_.dims() * kBytes<T>; }

  [[nodiscard]] Range elements_of(Range rows) const {
    return {rows.begin * problem_.dims(), rows.end * problem_.dims()};
  }

  [[nodiscard]] const T* stored_values(Range piece) const {
    if (piece.begin >= stored_end_) return nullptr;
    return stored_values_ + (piece.begin - rows_.begin) * problem_.dims();
  }

  RowsView<T> values(Range piece) {
    const bool is_stored = piece.begin < stored_end_;
    const std::uint8_t* mask = window_mask_.data();
    if (is_stored && stored_mask_.size() > 0) {
      mask = stored_mask_.data() + (piece.begin - rows_.begin);
    } else if (problem_.allow) {
      upload_mask(piece, window_mask_.data());
    }
    return {is_stored ? stored_values(piece) : streamed_->elements(elements_of(piece)), mask,
            piece.begin, piece.size()};
  }

  void upload_mask(Range piece, std::uint8_t* to) {
    std::vector<std::uint8_t> allowed(piece.size());
    problem_.read_allowed(piece, allowed);
    device_.upload<std::uint8_t>(allowed, to);
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Range rows_;
  Index window_rows_ = 0;
  /// The shard's rows up to these are kept as codes, and as values.
  Index coded_end_ = 0;
  Index stored_end_ = 0;
  StageStatus* status_ = nullptr;

  cuda::DeviceArray<T> quantiser_arrays_;
  Quantiser<T> quantiser_{};
  RowCodes kept_codes_;
  cuda::DeviceArray<T> stored_;
  /// The values in `stored_`, or the caller's own array if it already lies on the GPU.
  const T* stored_values_ = nullptr;
  cuda::DeviceArray<std::uint8_t> stored_mask_;
  std::optional<cuda::DoubleBuffer<T>> streamed_;
  RowCodes window_codes_;
  cuda::DeviceArray<std::uint8_t> window_mask_;
};

}  // namespace shardrun::search
