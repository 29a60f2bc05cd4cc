#pragma once

#include <algorithm>
#include <vector>

#include "shardrun/array.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// A rank's elements of an array, for the card. As many as fit `budget` bytes stay there from the
/// start, and the rest pass through a window. With `std::byte` they keep their stored type.
template <class T>
class Column {
 public:
  /// `elements` gives at most `window` at once.
  Column(Device& device, Array array, Range shard, Index window, Index budget)
      : device_(&device),
        array_(std::move(array)),
        width_(std::is_same_v<T, std::byte> ? array_.dtype().bytes : 1) {
    const Index fit = std::max<Index>(budget / (width_ * kBytes<T>)-window, 0);
    kept_ = {shard.begin, shard.begin + std::min(fit, shard.size())};
    values_ = {device, kept_.size() * width_};
    window_ = {device, kept_ == shard ? 0 : window * width_};
    for_pieces(kept_, window, [&](Range piece) {
      upload(piece, values_.data() + (piece.begin - kept_.begin) * width_);
    });
  }

  /// On the card, until the next call.
  const T* elements(Range range) {
    if (range.end <= kept_.end) return values_.data() + (range.begin - kept_.begin) * width_;
    upload(range, window_.data());
    return window_.data();
  }

 private:
  void upload(Range range, T* to) { device_->upload(array_.elements(range, scratch_), to); }

  Device* device_;
  Array array_;
  Index width_;
  Range kept_;
  DeviceArray<T> values_;
  DeviceArray<T> window_;
  std::vector<T> scratch_;
};

}  // namespace shardrun::cuda
