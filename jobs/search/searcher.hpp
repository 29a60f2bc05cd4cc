// Searches a gallery that may change between calls.
//
// The backend's engine prepares the rows that there were at the start. Rows that are added later
// are scanned on the CPU, until they are so many that the engine is made again for all.
#pragma once

#include "search/index/gallery.hpp"

namespace shardrun::search {

/// Which of a query's matches are wanted. The fields are those of `Problem`.
struct Wanted {
  Index top = std::numeric_limits<Index>::max();
  std::optional<Index> keep;
  double least_score = -std::numeric_limits<double>::infinity();
};

class Searcher {
 public:
  Searcher(Context& context, const Gallery& gallery, const std::optional<Array>& allow,
           Method method, const Wanted& wanted);

  /// Collective, as are the next two. With `checks_all`, it refuses any bad row now, even one
  /// that it need not read until a search.
  void prepare(bool checks_all);
  /// Before a search in a prepared job. It takes in the rows that have been added.
  void want(const Wanted& wanted);
  /// As `search_all`.
  void search(const Array& queries, const Rules& rules, const Emit& emit,
              const std::function<void()>& flush);

  /// The problem of searching all the rows, including those that were added.
  [[nodiscard]] Problem whole() const {
    return problem_for(gallery_.problem_of(Range{0, gallery_.rows()}));
  }
  /// The rows in a block, for `Rules::pair_block`.
  [[nodiscard]] Index block_length() const { return main_.blocks().block_length; }

 private:
  [[nodiscard]] Problem problem_for(Problem rows) const;
  void make_main_engine();
  void prepare_main_engine();
  void check_rows_left();

  Context& context_;
  const Gallery& gallery_;
  std::optional<Array> allow_;
  Method method_;
  Wanted wanted_;
  Index most_memory_;
  Problem main_;
  std::unique_ptr<Engine> engine_;
  bool is_prepared_ = false;
};

}  // namespace shardrun::search
