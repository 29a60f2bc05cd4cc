// What one search asks for, from its options.
#pragma once

#include "search/searcher.hpp"

namespace shardrun::search {

struct Question {
  /// Under `--self` all the gallery's rows, the removed ones too.
  Array queries;
  bool is_self = false;
  bool gives_pairs = false;
  /// The width of the outputs; none if they are flat.
  std::optional<Index> width;
  Wanted wanted;
  /// In order.
  std::optional<std::vector<Index>> allowed_rows;
  std::vector<Index> query_labels;

  /// The rules point into this question, `gallery` and `labels`.
  [[nodiscard]] Rules rules(const Gallery& gallery,
                            const std::optional<std::vector<Index>>& labels) const;
  [[nodiscard]] bool has_threshold() const { return std::isfinite(wanted.least_score); }
};

/// Reads `top` and `threshold`. A query's list may take `list_bytes`.
Wanted read_wanted(const Arguments& arguments, const Gallery& gallery, Index list_bytes);

/// It refuses options that do not go together. Without `pads`, the outputs are flat.
Question read_question(const Arguments& arguments, const Gallery& gallery, bool has_labels,
                       Index list_bytes, bool pads);

/// `given` has a label for each row that is left. The result has one for the removed rows too.
std::vector<Index> read_labels(const Array& given, const Gallery& gallery);

}  // namespace shardrun::search
