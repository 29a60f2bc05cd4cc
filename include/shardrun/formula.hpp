#pragma once

#include "shardrun/array.hpp"

namespace shardrun {

/// An array whose element i is `value(i)`. It is worked out as it is read, so it takes no memory.
template <class T, class Value>
Array formula_array(std::string name, Shape shape, Value value) {
  struct Formula final : Source {
    explicit Formula(Value given) : value(std::move(given)) {}

    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range elements, Destination destination) const override {
      std::vector<T> values(elements.size());
      for (Index i = 0; i < elements.size(); ++i)
        values[i] = static_cast<T>(value(elements.begin + i));
      Array::over("", kDType<T>, {elements.size()}, values.data()).copy_to(destination);
    }

    Value value;
  };
  return {std::move(name), kDType<T>, std::move(shape),
          std::make_shared<Formula>(std::move(value))};
}

}  // namespace shardrun
