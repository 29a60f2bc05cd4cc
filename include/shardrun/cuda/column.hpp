#pragma once

#include <algorithm>

#include "shardrun/cuda/double_buffer.hpp"

namespace shardrun::cuda {

/// A rank's elements of an array, for the GPU. As many as fit `budget` bytes stay there from the
/// start, and the rest pass through a DoubleBuffer. With `std::byte` they keep their stored type.
template <class T>
class Column {
 public:
  /// `elements` gives at most `window` at once of those that do not stay.
  Column(Device& device, const Array& array, Range shard, Index window, Index budget)
      : width_(std::is_same_v<T, std::byte> ? array.dtype().bytes : 1),
        window_(window),
        kept_(kept_of(shard, window, budget / (width_ * kBytes<T>))),
        streamed_(device, array, {kept_.end, shard.end}, window),
        values_(streamed_.in_place(kept_)) {
    if (values_ != nullptr) return;
    copied_ = {device, kept_.size() * width_};
    streamed_.copy(kept_, copied_.data());
    values_ = copied_.data();
  }

  /// The elements that stay on the GPU: the shard, or its first whole windows.
  [[nodiscard]] Range kept() const { return kept_; }

  /// Calls `visit` on consecutive pieces of `range` that `elements` can give: long ones, in whole
  /// windows, as far as they stay on the GPU, and then one window at a time.
  template <class Visit>
  void for_pieces_of(Range range, const Visit& visit, Index longest = kLongestPiece) const {
    const Index kept = std::max<Index>(kept_.end - range.begin, 0);
    const Index middle =
        range.end <= kept_.end ? range.end : range.begin + kept / window_ * window_;
    for_pieces({range.begin, middle},
               std::max<Index>(std::min(longest, kLongestPiece) / window_, 1) * window_, visit);
    for_pieces({middle, range.end}, window_, visit);
  }

  /// On the GPU, until the next call.
  const T* elements(Range range) {
    if (range.end <= kept_.end) return values_ + (range.begin - kept_.begin) * width_;
    return streamed_.elements(range);
  }

 private:
  /// Kernels count within a piece in 32 bits.
  static constexpr Index kLongestPiece = Index{1} << 29;

  static Range kept_of(Range shard, Index window, Index room) {
    if (shard.size() <= room) return shard;
    return {shard.begin, shard.begin + std::max<Index>(room / window - 2, 0) * window};
  }

  Index width_;
  Index window_;
  Range kept_;
  DeviceArray<T> copied_;
  DoubleBuffer<T> streamed_;
  const T* values_;
};

}  // namespace shardrun::cuda
