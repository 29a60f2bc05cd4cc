#include "search/pairs.hpp"

#include <numeric>

#include "shardrun/collect.hpp"

namespace shardrun::search {
namespace {

struct Pair {
  Index first;
  Index second;
  double signed_score;

  bool operator<(const Pair& other) const {
    return std::pair(first, second) < std::pair(other.first, other.second);
  }
};

/// A union-find forest over the rows, in which the lowest id of each tree is its root.
class Groups {
 public:
  Groups(const Gallery& gallery, Index rows) : gallery_(gallery), parents_(rows) {
    std::ranges::iota(parents_, 0);
  }

  void join(Index one, Index other) {
    one = root_of(one);
    other = root_of(other);
    if (gallery_.id_of(other) < gallery_.id_of(one)) std::swap(one, other);
    parents_[other] = one;
  }

  Index root_of(Index row) {
    while (parents_[row] != row) row = parents_[row] = parents_[parents_[row]];
    return row;
  }

 private:
  const Gallery& gallery_;
  std::vector<Index> parents_;
};

Index collector_bytes(const Context& context) {
  return std::min(context.resources().host_memory / 16, 64 * kMiB);
}

/// The engines apply the rules to the row of a pair, and this to its query.
bool takes_part(const Problem& problem, const Rules& rules, Index row) {
  std::uint8_t is_allowed = 0;
  problem.read_allowed({row, row + 1}, {&is_allowed, 1});
  return is_allowed != 0 && rules.allows(row);
}

Index row_with(const Gallery& gallery, Index id) {
  return gallery.row_of(id).value_or(0);
}

}  // namespace

void search_mirrored(Context& context, const Gallery& gallery, Searcher& searcher,
                     const Array& queries, Rules rules, const Emit& emit) {
  rules.pair_block = searcher.block_length();
  Collector<Match> both(context, 1, collector_bytes(context));
  const auto add = [&](std::span<const Match> matches) {
    for (const Match& match : matches) {
      if (!rules.allows(match.query)) continue;
      both.add(0, match);
      both.add(0, {row_with(gallery, match.row), match.signed_score, gallery.id_of(match.query)});
    }
  };
  searcher.search(queries, rules, add, [] {});
  both.finish(emit);
}

void write_pairs(Context& context, const Gallery& gallery, Searcher& searcher, const Array& queries,
                 Rules rules) {
  rules.pair_block = searcher.block_length();
  const Problem problem = searcher.whole();
  Collector<Pair> all(context, 1, collector_bytes(context));
  for (const auto bytes : context.recall("pairs")) {
    for (const Pair& pair :
         std::span(reinterpret_cast<const Pair*>(bytes.data()), bytes.size() / sizeof(Pair)))
      all.add(0, pair);
  }
  std::vector<Pair> found;
  const auto add = [&](std::span<const Match> matches) {
    found.clear();
    for (const Match& match : matches) {
      if (!takes_part(problem, rules, match.query)) continue;
      const Index id = gallery.id_of(match.query);
      all.add(0, found.emplace_back(std::min(id, match.row), std::max(id, match.row),
                                    match.signed_score));
    }
    if (!found.empty()) context.remember("pairs", std::as_bytes(std::span(found)));
  };
  searcher.search(queries, rules, add, [] {});

  Groups groups(gallery, context.is_root() ? gallery.rows() : 0);
  Index count = 0;
  const auto write = [&](const char* name, Index first, Index length, const auto& value_at) {
    std::vector<decltype(value_at(0))> values(length);
    for (Index i = 0; i < length; ++i) values[i] = value_at(i);
    context.write(name, first, std::span(std::as_const(values)));
  };
  all.finish([&](std::span<const Pair> pairs) {
    for (const Pair& pair : pairs)
      groups.join(row_with(gallery, pair.first), row_with(gallery, pair.second));
    const Index length = std::ssize(pairs);
    write("first", count, length, [&](Index i) { return pairs[i].first; });
    write("second", count, length, [&](Index i) { return pairs[i].second; });
    write("scores", count, length,
          [&](Index i) { return oriented(problem.metric, pairs[i].signed_score); });
    count += length;
  });
  for_pieces({0, context.is_root() ? gallery.size() : 0}, 4 * kKiB, [&](Range places) {
    write("groups", places.begin, places.size(),
          [&](Index i) { return gallery.id_of(groups.root_of(gallery.row_at(places.begin + i))); });
  });
  for (const char* name : {"first", "second"}) context.declare(name, kDType<Index>, {count});
  context.declare("scores", kDType<double>, {count});
  context.declare("groups", kDType<Index>, {gallery.size()});
}

void check_pairs(const Gallery& gallery, const Problem& problem, const Rules& rules,
                 const Outputs& outputs, Sample& sample) {
  if (gallery.size() == 0) return;
  const Array firsts = outputs.read("first");
  const Array seconds = outputs.read("second");
  const Index count = firsts.size();
  std::vector<Index> scratch;
  const auto pair_at = [&](Index i) {
    const Index first = firsts.elements({i, i + 1}, scratch)[0];
    return Pair{first, seconds.elements({i, i + 1}, scratch)[0], 0};
  };
  const Index dims = problem.dims();
  const auto check = [&](Index row, Range others) {
    const auto query = problem.gallery.values({row * dims, (row + 1) * dims});
    const auto values = problem.gallery.values({others.begin * dims, others.end * dims});
    for (Index other = others.begin; other < others.end; ++other) {
      if (other == row || !takes_part(problem, rules, other) || !rules.allows(row, other)) continue;
      const double score =
          signed_score(problem.metric, query.data(), squared_length(query.data(), dims),
                       &values[(other - others.begin) * dims], dims);
      const auto [low, high] = std::minmax({gallery.id_of(row), gallery.id_of(other)});
      const Pair wanted{low, high, 0};
      const Index place = first_where(count, [&](Index i) { return !(pair_at(i) < wanted); });
      const bool is_listed = place < count && !(wanted < pair_at(place));
      expect_close("the score of a pair", low,
                   is_listed ? outputs.read("scores").value(place) : NAN,
                   score >= problem.least_score ? oriented(problem.metric, score) : NAN);
    }
  };
  const Index row = gallery.row_at(sample.pick(gallery.size()));
  if (takes_part(problem, rules, row))
    check(row, sample.pick({0, gallery.rows()}, ceil_div(128 * kKiB, dims)));
  if (count == 0) return;
  const Pair listed = pair_at(sample.pick(count));
  check(row_with(gallery, listed.first),
        {row_with(gallery, listed.second), row_with(gallery, listed.second) + 1});
}

void tabulate_pairs(const Outputs& outputs, const Gallery& gallery, Table& table) {
  std::vector<std::string> columns{"first", "second", "score"};
  if (gallery.contents().names) columns.append_range(std::array{"first_name", "second_name"});
  table.header(columns);
  const std::array arrays{outputs.read("first"), outputs.read("second"), outputs.read("scores")};
  const auto firsts = arrays[0].span<Index>();
  const auto seconds = arrays[1].span<Index>();
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    std::vector<Table::Cell> cells{firsts[i], seconds[i], arrays[2].span<double>()[i]};
    for (const Index id : {firsts[i], seconds[i]}) {
      if (gallery.contents().names) cells.emplace_back(gallery.name_of(row_with(gallery, id)));
    }
    if (!table.row(cells)) return;
  }
}

}  // namespace shardrun::search
