#include "io/complex.hpp"

#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// The bytes of another array, as elements of another size.
class Reinterpreted final : public Source {
 public:
  Reinterpreted(Array array, DType dtype) : array_(std::move(array)), dtype_(dtype) {}

  [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
  void copy(Range elements, Destination destination) const override {
    const Index width = array_.dtype().bytes;
    const Range bytes{elements.begin * dtype_.bytes, elements.end * dtype_.bytes};
    std::vector<std::byte> scratch;
    const auto held = array_.elements({bytes.begin / width, ceil_div(bytes.end, width)}, scratch);
    Array::over(array_.name(), dtype_, {elements.size()}, held.data() + bytes.begin % width)
        .copy_to(destination);
  }
  void require_unchanged() const override { array_.require_unchanged(); }
  [[nodiscard]] std::pair<const Array*, Index> origin(Index element) const override {
    return {&array_, element * dtype_.bytes / array_.dtype().bytes};
  }

 private:
  Array array_;
  DType dtype_;
};

}  // namespace

void refuse_complex(const std::string& name) {
  refuse("{} holds complex numbers; give real numbers", name);
}

Array as_pairs(const Array& numbers) {
  const DType part{'f', numbers.dtype().bytes / 2};
  Shape shape = numbers.shape();
  shape.push_back(2);
  return {numbers.name(), part, shape, std::make_shared<Reinterpreted>(numbers, part)};
}

Array from_pairs(const Array& pairs) {
  const DType whole{'c', 2 * pairs.dtype().bytes};
  return {pairs.name(), whole, Shape(pairs.shape().begin(), pairs.shape().end() - 1),
          std::make_shared<Reinterpreted>(pairs, whole)};
}

}  // namespace shardrun
