// Arrays that are worked out as they are read, and so take no memory.
#pragma once

#include "shardrun/array.hpp"

namespace shardrun {

/// `fill(run, values)` gives the run of `length` elements with that number. They start as zeros.
template <class T, class Fill>
Array run_formula_array(std::string name, Shape shape, Index length, Fill fill) {
  struct Formula final : Source {
    Formula(Index run_length, Fill given) : length(run_length), fill(std::move(given)) {}

    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range elements, Destination destination) const override {
      const Range runs{elements.begin / length, ceil_div(elements.end, length)};
      std::vector<T> values(runs.size() * length);
      for (Index i = 0; i < runs.size(); ++i)
        fill(runs.begin + i, std::span(values).subspan(i * length, length));
      Array::over("", kDType<T>, {elements.size()}, &values[elements.begin % length])
          .copy_to(destination);
    }

    Index length;
    Fill fill;
  };
  return {std::move(name), kDType<T>, std::move(shape),
          std::make_shared<Formula>(length, std::move(fill))};
}

/// Element i is `value(i)`.
template <class T, class Value>
Array formula_array(std::string name, Shape shape, Value value) {
  return run_formula_array<T>(std::move(name), std::move(shape), 1,
                              [value = std::move(value)](Index i, std::span<T> one) {
                                one.front() = static_cast<T>(value(i));
                              });
}

}  // namespace shardrun
