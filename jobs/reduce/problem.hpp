#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "reduce/summary.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::reduce {

struct Problem {
  static constexpr int kLongBlock = 2048;

  /// [rows, columns]; one column for the statistics of all elements.
  Array values;

  [[nodiscard]] Index columns() const { return values.row_length(); }
  /// The columns that are summarised at once.
  [[nodiscard]] Index group() const { return std::clamp<Index>(columns(), 1, 64); }
  [[nodiscard]] bool is_narrow() const { return columns() <= 4; }
  [[nodiscard]] Blocks blocks() const { return {values.rows(), is_narrow() ? kLongBlock : 256}; }

  /// [row][column], in `scratch` unless these are all the columns.
  template <class T>
  std::span<const T> read(Range rows, Range which, std::vector<T>& scratch) const {
    if (which.size() == columns()) return values.read(rows, scratch);
    scratch.resize(rows.size() * which.size());
    std::vector<T> converted;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const auto part =
          values.elements({row * columns() + which.begin, row * columns() + which.end}, converted);
      std::copy(part.begin(), part.end(), &scratch[(row - rows.begin) * which.size()]);
    }
    return scratch;
  }
};

class AnyEngine {
 public:
  virtual ~AnyEngine() = default;
};

/// One backend's summaries of the values' `Widened` type.
template <class Value>
class Engine : public AnyEngine {
 public:
  using Add = std::function<void(const Subtrees<Summary<Value>>&)>;
  /// Calls `add` until it has covered the rows, with a lane for each of the columns. It advances
  /// the progress by values.
  virtual void summarise(Range rows, Range columns, const Add& add) = 0;
};

std::unique_ptr<AnyEngine> make_cpu_engine(Context& context, const Problem& problem);
AnyEngine* shardrun_reduce_cuda_engine(Context& context, const Problem& problem);

}  // namespace shardrun::reduce
