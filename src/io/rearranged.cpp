// Arrays that show another array's elements in another order.
#include "io/formats.hpp"
#include "io/store.hpp"

namespace shardrun {

Array transposed(const Array& array) {
  struct Transposed final : StridedSource {
    Transposed(const std::byte* data, const Layout& layout, std::shared_ptr<const void> owner,
               Array given)
        : StridedSource(data, layout, std::move(owner)), original(std::move(given)) {}
    void require_unchanged() const override { original.require_unchanged(); }

    Array original;
  };
  const Shape shape(array.shape().rbegin(), array.shape().rend());
  if (array.size() == 0 || array.squeezed(1).shape().size() < 2) return array.reshaped(shape);
  // Every row of the result crosses all the stored ones, so those must lie in one piece.
  const std::byte* data = array.source().view({0, array.size()});
  std::shared_ptr<const Store> copy;
  if (data == nullptr) {
    const Index bytes = array.size() * array.dtype().bytes;
    copy = std::make_shared<const Store>(bytes);
    array.copy_to(std::span(copy->reserve({0, bytes}), bytes));
    data = copy->mapping().bytes().data();
  }
  return Array(array.name(), array.dtype(), shape,
               std::make_shared<Transposed>(data, Layout::packed(array.dtype(), shape, true), copy,
                                            array))
      .with({.notes = array.provenance().notes});
}

Array Array::broadcast(Shape shape, Index each) const {
  struct Broadcast final : Source {
    Broadcast(Array given, Index run) : original(std::move(given)), each(run) {}

    [[nodiscard]] std::pair<const Array*, Index> origin(Index element) const override {
      return {&original, element / each % original.size()};
    }
    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range elements, Destination destination) const override {
      std::visit(
          [&]<class T>(std::span<T> out) {
            const Index width = std::is_same_v<T, std::byte> ? original.dtype().bytes : 1;
            for (Index i = 0, count = 0; i < elements.size(); i += count) {
              const Index first = origin(elements.begin + i).second;
              count = each > 1 ? 1 : std::min(elements.size() - i, original.size() - first);
              original.copy_to(first, out.subspan(i * width, count * width));
            }
          },
          destination);
    }
    void require_unchanged() const override { original.require_unchanged(); }

    Array original;
    Index each;
  };
  return {name_, dtype_, std::move(shape), std::make_shared<Broadcast>(*this, each)};
}

}  // namespace shardrun
