// One thread's pairs that have passed one of the bounds, on their way to an exact score.
#pragma once

#include "search/cpu/scanner.hpp"

namespace shardrun::search {

template <class T>
class Candidates {
 public:
  static constexpr Index kBytesEach = 16;
  static constexpr Index kBytesPerQuery = sizeof(double) + sizeof(float);

  Candidates(const Problem& problem, Index spare_bytes)
      : problem_(problem),
        most_waiting_(std::max<Index>(spare_bytes / kBytesEach, Hits::kEnough)) {}

  /// `bounds` is empty if the batch does without this bound.
  void begin(const Selection& selection, std::span<const QueryBound> bounds) {
    selection_ = &selection;
    bounds_ = bounds;
    // A search that was cancelled may have left some.
    urgent_.clear();
    waiting_.clear();
    kth_scores_.assign(bounds.size(), NAN);
    bound_thresholds_.resize(bounds.size());
  }

  /// One for each query. One that is out of date is too low, which loses no match.
  [[nodiscard]] const float* bound_thresholds() const { return bound_thresholds_.data(); }
  [[nodiscard]] Index waiting() const { return std::ssize(waiting_); }

  void refresh(Range queries) {
    for (Index query = queries.begin; query < queries.end; ++query) refresh(query);
  }

  /// A hit that probably is a match is scored soon, to raise the K-th score. One that passed only
  /// by the bound's margin waits, as the K-th score will most likely outgrow it.
  void add(const Hit& hit, Index row, const float* terms, Index stride, Index term_count) {
    const float* weights = bounds_[hit.query].weights;
    const auto part = [&](Term term) { return weights[term] * terms[term * stride]; };
    const float margin = part(kError) + part(kLength) + (term_count > kWhole ? part(kWhole) : 0);
    const bool can_wait = problem_.keep && hit.bound - margin < bound_thresholds_[hit.query];
    (can_wait ? waiting_ : urgent_).push_back({row, hit.query, hit.bound});
  }

  void score_urgent(Scanner<T>& scanner) {
    rescore(scanner, urgent_);
    if (waiting_.size() < most_waiting_) return;
    drop_outdone();
    if (waiting_.size() > most_waiting_ * 3 / 4) rescore(scanner, waiting_);
  }

  void score_rest(Scanner<T>& scanner) {
    drop_outdone();
    rescore(scanner, waiting_);
  }

 private:
  struct Candidate {
    Index row;
    std::int32_t query;
    float bound;
  };

  void refresh(Index query) {
    const double kth_score = selection_->kth_score(query);
    if (kth_score == kth_scores_[query]) return;
    kth_scores_[query] = kth_score;
    bound_thresholds_[query] = bounds_[query].bound_threshold(kth_score);
  }

  void drop_outdone() {
    std::erase_if(waiting_, [&](const Candidate& candidate) {
      refresh(candidate.query);
      return candidate.bound < bound_thresholds_[candidate.query];
    });
  }

  void rescore(Scanner<T>& scanner, std::vector<Candidate>& candidates) {
    constexpr Index kAhead = 2;
    for (Index at = -kAhead; at < std::ssize(candidates); ++at) {
      if (fetches_ahead_ && at + kAhead < std::ssize(candidates))
        problem_.gallery.prefetch(candidates[at + kAhead].row);
      if (at < 0 || candidates[at].bound < bound_thresholds_[candidates[at].query]) continue;
      const auto [row, query, bound] = candidates[at];
      scanner.score(query, row);
      refresh(query);
    }
    candidates.clear();
  }

  const Problem& problem_;
  std::size_t most_waiting_;
  /// A small gallery is in the cache anyway.
  bool fetches_ahead_ = problem_.gallery.size() > kMiB;

  const Selection* selection_ = nullptr;
  std::span<const QueryBound> bounds_;
  /// The K-th score that each query's bound threshold was made for.
  std::vector<double> kth_scores_;
  std::vector<float> bound_thresholds_;
  std::vector<Candidate> urgent_;
  std::vector<Candidate> waiting_;
};

}  // namespace shardrun::search
