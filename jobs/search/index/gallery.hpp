// The rows to search, with their ids and names, as rows are added and removed.
//
// A row keeps its number for good. Added rows follow the others, and a removed row only goes on a
// list. A row's "place" counts just the rows that are left.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "search/index/growing_array.hpp"
#include "search/problem.hpp"
#include "shardrun/options.hpp"

namespace shardrun::search {

Metric metric_named(std::string_view name);

/// As a matrix. It refuses rows of no values, or too many.
Array as_gallery(const Array& array);
/// As a matrix, where one vector will do too.
Array as_rows(const Array& array, Index dims, const char* option);
/// The values of a column. It refuses any other shape, and a value that is not whole.
std::vector<Index> whole_numbers(const Array& array, const char* option);

using Names = std::function<std::string_view(Index row)>;
/// From a text file or a column, with one name for each of the `matrix`'s rows.
Names open_names(const std::string& location, const Array& matrix);

class Gallery {
 public:
  /// What a gallery starts from.
  struct Contents {
    Metric metric = Metric::Dot;
    Array vectors;
    /// Without them, each row's id is its number.
    std::optional<Array> ids{};
    /// The first `ordered_rows` rows, by rising id; nothing if their ids rise as they are.
    std::optional<Array> order{};
    Index ordered_rows = 0;
    /// Above every id that has been used.
    Index next_id = 0;
    /// In the order of their removal.
    std::vector<Index> removed{};
    Names names{};
    std::optional<Planes> planes{};
  };

  /// Rows to remove and then to add, known to be possible.
  struct Change {
    std::vector<Index> removed_rows;
    Array vectors;
    std::vector<Index> ids;
    Names names;
  };

  explicit Gallery(Contents contents);
  /// It refuses `ids` that are not distinct.
  static Gallery of(Metric metric, const Array& vectors, const std::optional<Array>& ids,
                    Names names, Index least_next_id = 0);

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] Index dims() const { return contents_.vectors.row_length(); }
  /// The type that rows are stored in: float32 if it holds the first ones, and otherwise float64.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Index rows() const { return vectors_.rows(); }
  [[nodiscard]] Index size() const { return rows() - std::ssize(removed_); }
  /// The removed rows' numbers, in rising order.
  [[nodiscard]] const std::vector<Index>& removed() const { return removed_; }

  /// What a search of these rows needs to know of them.
  [[nodiscard]] Problem problem_of(Range rows) const;
  /// The same for some rows, which must be in order.
  [[nodiscard]] Problem problem_of(std::vector<Index> rows) const;
  [[nodiscard]] Index id_of(Index row) const;
  [[nodiscard]] std::string_view name_of(Index row) const;
  /// Nothing if no row has the id, or that row was removed.
  [[nodiscard]] std::optional<Index> row_of(Index id) const;
  [[nodiscard]] std::optional<Index> place_of(Index row) const;
  [[nodiscard]] Index row_at(Index place) const;

  /// A gallery of the rows that are left.
  [[nodiscard]] Gallery compacted() const;

  /// From the arrays `remove`, `add` and `ids`, any of which may be missing. It refuses what cannot
  /// be done. With `copies`, the change does not refer to the arrays.
  [[nodiscard]] Change plan(const Arguments& arrays, Names names, bool copies) const;
  void apply(Change change);

 private:
  [[nodiscard]] std::vector<Index> new_ids(const Arguments& arrays, Index count,
                                           const std::vector<Index>& removed_rows) const;

  Contents contents_;
  GrowingArray vectors_;
  GrowingArray ids_;
  std::vector<Index> removed_;
  /// The names of the added rows.
  std::vector<std::string> names_;
  /// The latest row with each id, among those from `ordered_rows` up to `mapped_rows_`.
  mutable std::unordered_map<Index, Index> unordered_;
  mutable Index mapped_rows_ = 0;
};

}  // namespace shardrun::search
