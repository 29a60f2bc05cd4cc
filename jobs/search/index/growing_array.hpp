#pragma once

#include <algorithm>
#include <memory>

#include "shardrun/array.hpp"

namespace shardrun::search {

/// Rows to which more can be added at a cost that does not grow with them. They are read as one
/// compute type. No thread may read while another adds.
class GrowingArray {
 public:
  GrowingArray() = default;
  GrowingArray(Array first, DType dtype) : first_(std::move(first)), dtype_(dtype) { add(first_); }

  [[nodiscard]] Index rows() const { return rows_; }

  void add(const Array& more) {
    if (more.rows() > 0) parts_->emplace_back(rows_ * first_.row_length(), more);
    rows_ += more.rows();
  }

  template <class T>
  [[nodiscard]] T at(Index element) const {
    T value{};
    Slice(parts_, dtype_, 0).copy({element, element + 1}, std::span(&value, 1));
    return value;
  }

  [[nodiscard]] Array slice(Range rows) const {
    if (rows == Range{0, first_.rows()}) return first_;
    Shape shape = first_.shape();
    shape.front() = rows.size();
    return {first_.name(), dtype_, shape,
            std::make_shared<Slice>(parts_, dtype_, rows.begin * first_.row_length())};
  }

 private:
  /// Each with the number of its first element.
  using Parts = std::vector<std::pair<Index, Array>>;

  struct Slice final : Source {
    Slice(std::shared_ptr<const Parts> all, DType type, Index first)
        : parts(std::move(all)), dtype(type), offset(first) {}

    [[nodiscard]] std::pair<const Array*, Index> origin(Index element) const override {
      const auto& [first, part] =
          std::ranges::upper_bound(*parts, offset + element, {}, &Parts::value_type::first)[-1];
      return {&part, offset + element - first};
    }
    [[nodiscard]] const std::byte* view(Range elements) const override {
      const auto [part, first] = origin(elements.begin);
      if (part->dtype() != dtype || first + elements.size() > part->size()) return nullptr;
      return part->source().view({first, first + elements.size()});
    }
    void copy(Range elements, Destination destination) const override {
      const auto fill = [&]<class T>(std::span<T> out) {
        for (Index done = 0; done < elements.size();) {
          const auto [part, first] = origin(elements.begin + done);
          const Index count = std::min(part->size() - first, elements.size() - done);
          part->copy_to(first, out.subspan(done, count));
          done += count;
        }
      };
      const auto* raw = std::get_if<std::span<std::byte>>(&destination);
      if (raw == nullptr) return std::visit(fill, destination);
      with_compute_type(dtype, [&]<class T>(T /*type*/) {
        fill(std::span(reinterpret_cast<T*>(raw->data()), elements.size()));
      });
    }
    void require_unchanged() const override {
      if (!parts->empty()) parts->front().second.require_unchanged();
    }

    std::shared_ptr<const Parts> parts;
    DType dtype;
    Index offset;
  };

  Array first_;
  DType dtype_;
  std::shared_ptr<Parts> parts_ = std::make_shared<Parts>();
  Index rows_ = 0;
};

}  // namespace shardrun::search
