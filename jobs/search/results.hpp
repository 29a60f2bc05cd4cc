// The output arrays, written from the ordered matches and read back as a table.
#pragma once

#include <optional>
#include <vector>

#include "search/index/gallery.hpp"

namespace shardrun::search {

/// Does nothing except on the root.
class ResultWriter {
 public:
  /// With `top`, the arrays are [queries, top] and padded; otherwise they are flat, with offsets.
  ResultWriter(Context& context, Metric metric, Index queries, std::optional<Index> top);

  void add(std::span<const Match> matches);
  /// Writes out what is pending, so that a checkpoint holds all that was added.
  void flush();
  /// Returns the number of matches.
  Index finish();

 private:
  struct Counts {
    Index query = 0;
    Index matches = 0;
    Index cells = 0;
  };

  template <class T>
  struct Column {
    const char* name;
    Index written = 0;
    std::vector<T> pending{};
  };

  template <class T>
  void append(Column<T>& column, T value);
  template <class T>
  void flush(Column<T>& column);
  void end_queries_before(Index query);

  Context& context_;
  Metric metric_;
  Index queries_;
  std::optional<Index> top_;
  std::size_t buffer_length_;
  Column<Index> indices_{"indices"};
  Column<double> scores_{"scores"};
  Column<Index> offsets_{"offsets"};
  Counts& counts_;
};

/// One row for each match: query, rank, index, score and, if the gallery has names, name.
void tabulate_matches(const Outputs& outputs, bool has_offsets, bool is_self,
                      const Gallery& gallery, Table& table);

}  // namespace shardrun::search
