#include "search/results.hpp"

#include <algorithm>
#include <limits>

namespace shardrun::search {

ResultWriter::ResultWriter(Context& context, Metric metric, Index queries, std::optional<Index> top)
    : context_(context),
      metric_(metric),
      queries_(queries),
      top_(top),
      buffer_length_(std::clamp<Index>(context.resources().host_memory / 512, 64, 128 * kKiB)),
      counts_(context.total<Counts>("results")) {
  indices_.written = scores_.written = counts_.cells;
  offsets_.written = counts_.query + 1;
}

void ResultWriter::flush() {
  if (!context_.is_root()) return;
  flush(indices_);
  flush(scores_);
  if (!top_) flush(offsets_);
}

template <class T>
void ResultWriter::append(Column<T>& column, T value) {
  column.pending.push_back(value);
  if (column.pending.size() == buffer_length_) flush(column);
}

template <class T>
void ResultWriter::flush(Column<T>& column) {
  context_.write<T>(column.name, column.written, column.pending);
  column.written += std::ssize(column.pending);
  column.pending.clear();
}

void ResultWriter::end_queries_before(Index query) {
  for (; counts_.query < query; ++counts_.query) {
    if (!top_) append(offsets_, counts_.matches);
    for (; top_ && counts_.cells < (counts_.query + 1) * *top_; ++counts_.cells) {
      append<Index>(indices_, -1);
      append(scores_, std::numeric_limits<double>::quiet_NaN());
    }
  }
}

void ResultWriter::add(std::span<const Match> matches) {
  for (const Match& match : matches) {
    end_queries_before(match.query);
    append(indices_, match.row);
    append(scores_, oriented(metric_, match.signed_score));
    ++counts_.matches;
    ++counts_.cells;
  }
}

Index ResultWriter::finish() {
  if (!context_.is_root()) return 0;
  end_queries_before(queries_);
  flush();
  const Shape shape = top_ ? Shape{queries_, *top_} : Shape{counts_.matches};
  context_.declare(indices_.name, kDType<Index>, shape);
  context_.declare(scores_.name, kDType<double>, shape);
  if (!top_) {
    context_.write<Index>(offsets_.name, 0, std::vector<Index>{0});
    context_.declare(offsets_.name, kDType<Index>, {queries_ + 1});
  }
  return counts_.matches;
}

void tabulate_matches(const Outputs& outputs, bool has_offsets, bool is_self,
                      const Gallery& gallery, Table& table) {
  const Array indices = outputs.read("indices");
  const Array scores = outputs.read("scores");
  const Array offsets = has_offsets ? outputs.read("offsets") : Array();
  std::vector<Index> index_scratch;
  std::vector<double> score_scratch;
  const auto start_of = [&](Index query) {
    if (!has_offsets) return query * indices.row_length();
    return offsets.elements({query, query + 1}, index_scratch).front();
  };

  std::vector<std::string> columns{"query", "rank", "index", "score"};
  if (gallery.contents().names) columns.emplace_back("name");
  table.header(columns);
  std::vector<Table::Cell> cells;
  for (Index query = 0; query < (has_offsets ? offsets.rows() - 1 : indices.rows()); ++query) {
    const Range own{start_of(query), start_of(query + 1)};
    const auto rows = indices.elements(own, index_scratch);
    const auto values = scores.elements(own, score_scratch);
    for (Index rank = 0; rank < own.size() && rows[rank] >= 0; ++rank) {
      cells = {is_self ? gallery.id_of(gallery.row_at(query)) : query, rank, rows[rank],
               values[rank]};
      if (gallery.contents().names)
        cells.emplace_back(gallery.name_of(gallery.row_of(rows[rank]).value_or(0)));
      if (!table.row(cells)) return;
    }
  }
}

}  // namespace shardrun::search
