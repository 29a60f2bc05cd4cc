#include "search/cpu/selection.hpp"

#include <algorithm>

namespace shardrun::search {
namespace {

void replace_worst(std::span<Match> heap, const Match& match) {
  std::size_t hole = 0;
  for (std::size_t child = 1; child < heap.size(); child = 2 * hole + 1) {
    if (child + 1 < heap.size()) child += heap[child] < heap[child + 1] ? 1 : 0;
    if (!(match < heap[child])) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = match;
}

}  // namespace

Selection::Selection(const Problem& problem, const Batch& batch, Index keep,
                     Collector<Match>* collector)
    : problem_(problem),
      rules_(batch.rules),
      keep_(keep),
      capacity_(capacity_for(keep)),
      collector_(collector),
      kth_scores_(batch.count),
      lists_(batch.count),
      matches_(batch.count * capacity_) {
  for (Index query = 0; query < batch.count; ++query)
    kth_scores_[query] = batch.floors.empty() ? problem.least_score : batch.floors[query];
}

void Selection::offer(int worker, Match match) {
  if (!admits(match.query, match.row)) return;
  match.row = problem_.id_of(match.row);
  if (collector_ != nullptr) return collector_->add(worker, match);
  const auto places = std::span(matches_).subspan(match.query * capacity_, capacity_);
  List& list = lists_[match.query];
  const std::scoped_lock lock(list);
  const Match* worst = places.data();
  if (list.size == capacity_) {
    if (!(match < *worst)) return;
    replace_worst(places, match);
  } else {
    places[list.size++] = match;
    if (list.size < capacity_) return;
    if (keep_ == capacity_) {
      std::make_heap(places.begin(), places.end());
    } else {
      std::nth_element(places.begin(), places.begin() + keep_ - 1, places.end());
      worst = &places[keep_ - 1];
      list.size = keep_;
    }
  }
  kth_scores_[match.query].store(worst->signed_score, std::memory_order_relaxed);
}

std::vector<Match> Selection::take(Context& context) {
  const auto list_of = [&](Index query) {
    return std::span(matches_).subspan(query * capacity_, lists_[query].size);
  };
  context.parallel({0, std::ssize(lists_)}, ceil_div(kKiB, std::max<Index>(capacity_, 1)),
                   context.resources().threads, [&](Range queries, int /*worker*/) {
                     for (Index query = queries.begin; query < queries.end; ++query) {
                       std::sort(list_of(query).begin(), list_of(query).end());
                       lists_[query].size = std::min(lists_[query].size, keep_);
                     }
                   });
  std::size_t size = 0;
  for (Index query = 0; query < std::ssize(lists_); ++query) {
    for (const Match& match : list_of(query)) matches_[size++] = match;
  }
  matches_.resize(size);
  return std::move(matches_);
}

}  // namespace shardrun::search
