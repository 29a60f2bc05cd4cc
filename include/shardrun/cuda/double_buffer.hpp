#pragma once

#include <array>

#include "shardrun/array.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// Streams the elements of an array through two windows on the GPU. While the GPU computes on
/// one, the elements that follow are read and copied into the other. What already lies on the
/// GPU is read in place, or converted there.
template <class T>
class DoubleBuffer {
 public:
  /// With `std::byte`, elements keep their stored type. `window` counts elements.
  DoubleBuffer(Device& device, Array array, Range elements, Index window)
      : device_(&device),
        array_(std::move(array)),
        all_(elements),
        width_(std::is_same_v<T, std::byte> ? array_.dtype().bytes : 1) {
    for (auto& values : windows_) values = {device, elements.empty() ? 0 : window * width_};
  }

  /// On the GPU, until the next call.
  const T* elements(Range range) {
    if (range.empty()) return window();
    if (const T* values = in_place(range)) return values;
    front_ = 1 - front_;
    if (!part_here(range).empty()) {
      upload_ = {};
      coming_ = {};
      copy(range, window());
      return window();
    }
    if (range.begin != coming_.begin || range.end > coming_.end) start(range, window());
    coming_ = {};
    upload_.finish();
    // A guess that is too short would be uploaded again, so it is the longest since the last jump.
    longest_ = std::max(range.begin == reached_ ? longest_ : 0, range.size());
    reached_ = range.end;
    const Range next{range.end, std::min(range.end + longest_, all_.end)};
    if (next.begin >= all_.begin && !next.empty() && part_here(next).empty())
      start(next, windows_[1 - front_].data());
    return window();
  }

  /// The window that `elements` last gave. The stream's work may overwrite it.
  [[nodiscard]] T* window() const { return windows_[front_].data(); }

  /// Copies elements to any place on the GPU.
  void copy(Range range, T* to) const {
    const Range here = part_here(range);
    const auto place = [&](Range part) { return to + (part.begin - range.begin) * width_; };
    if (!here.empty())
      device_->gather(array_, here, dtype(), reinterpret_cast<std::byte*>(place(here)));
    for (const Range part : {Range{range.begin, here.begin}, Range{here.end, range.end}})
      device_->begin_upload(bytes_at(place(part), part), reader(part)).finish();
  }

  /// Null unless the elements already lie on the GPU, as kernels need them.
  [[nodiscard]] const T* in_place(Range range) const {
    return reinterpret_cast<const T*>(device_->in_place(array_, range, dtype()));
  }

 private:
  [[nodiscard]] DType dtype() const {
    return std::is_same_v<T, std::byte> ? array_.dtype() : kDType<T>;
  }

  [[nodiscard]] Range part_here(Range range) const {
    const Range here = device_->elements_here(array_);
    return {std::clamp(here.begin, range.begin, range.end),
            std::clamp(here.end, range.begin, range.end)};
  }

  [[nodiscard]] std::span<std::byte> bytes_at(T* to, Range range) const {
    return std::as_writable_bytes(std::span(to, range.size() * width_));
  }

  [[nodiscard]] Chunks reader(Range range) const {
    return [array = array_, first = range.begin, size = width_ * kBytes<T>](
               Index offset, std::span<std::byte> bytes) {
      array.copy_to(first + offset / size,
                    std::span(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)));
    };
  }

  void start(Range range, T* to) {
    upload_ = {};  // A wrong guess must end first.
    upload_ = device_->begin_upload(bytes_at(to, range), reader(range));
    coming_ = range;
  }

  Device* device_;
  Array array_;
  Range all_;
  Index width_;
  std::array<DeviceArray<T>, 2> windows_;
  int front_ = 0;
  Index reached_ = 0;
  Index longest_ = 0;
  Range coming_;
  /// After the windows, so that it ends before they are freed.
  Transfer upload_;
};

}  // namespace shardrun::cuda
