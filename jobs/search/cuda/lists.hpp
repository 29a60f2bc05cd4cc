// Each query's best matches and its candidates on the GPU, and the kernels that work on them.
#pragma once

#include <climits>
#include <cstdint>

#include "search/cuda/stages.hpp"
#include "search/rules.hpp"
#include "search/score.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::search {

/// A match or a candidate. Once it is scored, it has a signed score and an id. Until then, the low
/// half of `row` counts from the start of the run of rows, and the high half is not 0 unless the
/// place is empty.
struct alignas(16) Entry {
  double signed_score;
  Index row;
};

/// All that the host reads back while it searches.
struct StageStatus {
  Index first_bad_row = kNone;
  /// The matches that `pack_candidates` has listed.
  Index packed = 0;
  /// The first stage in which a query had more candidates than fit. It and the later ones change
  /// no list, so the host can repeat them.
  int overflowed = INT_MAX;
  unsigned most_candidates = 0;

  bool operator==(const StageStatus&) const = default;
};

/// Device pointers, passed to kernels by value.
struct Lists {
  int queries;
  Index keep;
  /// The distance between two queries' candidates.
  Index capacity;
  /// [query][keep], in no order, with the empty places last.
  Entry* best;
  Entry* candidates;
  /// Each query's count of candidates, which goes on rising past the capacity.
  unsigned* counts;
  /// No row below this signed score can be among the query's matches.
  double* kth_scores;
  StageStatus* status;
};

/// Empties the lists, for a search whose matches need at least `least_score`.
void reset_lists(cuda::Device& device, const Lists& lists, double least_score, int seed_groups);

/// Keeps the best K of each list and its scored candidates, and raises the query's K-th score to
/// the worst of those.
void select_best(cuda::Device& device, const Lists& lists, const Stage& stage);

/// The same for another rank's `best`, which has been copied to the start of `lists.candidates`.
void merge_lists(cuda::Device& device, Lists lists);

/// Copies all queries' candidates into `matches`, each query's from its place in `starts`.
void pack_candidates(cuda::Device& device, const Lists& lists, const Stage& stage, Match* matches,
                     Index* starts);

#ifdef __CUDACC__

/// Whether this stage will be repeated, because one before it overflowed.
__device__ inline bool is_cancelled(const Lists& lists, const Stage& stage) {
  return lists.status->overflowed < stage.number;
}

__device__ inline int stored_candidates(const Lists& lists, const Stage& stage, int query) {
  if (stage.seed_groups > 0) return stage.seed_groups;
  return static_cast<int>(min(lists.counts[query], static_cast<unsigned>(lists.capacity)));
}

__device__ inline void add_candidate(const Lists& lists, const Stage& stage, int query,
                                     unsigned row) {
  const unsigned place = atomicAdd(&lists.counts[query], 1U);
  if (place < lists.capacity) {
    lists.candidates[query * lists.capacity + place].row = Index{1} << 32 | row;
  } else if (place == lists.capacity) {
    atomicMin(&lists.status->overflowed, stage.number);
  }
}

/// In a seed stage: makes `row` its group's candidate, unless another has more `promise`.
__device__ inline void offer_seed(const Lists& lists, int query, int group, float promise,
                                  unsigned row) {
  const unsigned bits = __float_as_uint(promise);
  const unsigned long long rising = promise < 0 ? ~bits : bits | 0x80000000U;
  atomicMax(
      reinterpret_cast<unsigned long long*>(&lists.candidates[query * lists.capacity + group].row),
      rising << 32 | row);
}

#endif

}  // namespace shardrun::search
