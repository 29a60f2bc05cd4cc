// The best K of each query, by radix selection. A thread block finds the K-th entry's key one byte
// at a time, from a histogram of the entries that share the bytes so far, and then keeps the
// entries at or above it. The key is the signed score and then the row, so no two are equal, and
// the result does not depend on the order in which the candidates arrived.
#include "search/cuda/lists.hpp"

#include <bit>

#include "shardrun/cuda/kernel.hpp"

namespace shardrun::search {
namespace {

using cuda::kWarpSize;

__extension__ using Key = unsigned __int128;

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kMostThreads = 512;

/// Between a double's bits and an integer that is ordered as the double is; its own inverse.
__device__ Index flip_negative(Index bits) {
  return bits < 0 ? bits ^ INT64_MAX : bits;
}

__device__ Index ordered_signed_score(const Entry& entry) {
  return flip_negative(__double_as_longlong(entry.signed_score + 0.0));  // −0 ties with +0.
}

/// A better entry has a larger key.
__device__ Key key_of(const Entry& entry) {
  return Key{static_cast<std::uint64_t>(ordered_signed_score(entry) ^ INT64_MIN)} << 64 |
         ~static_cast<std::uint64_t>(entry.row);
}

/// The histogram's bucket that holds the wanted entry.
struct Bucket {
  int digit;
  /// How many of its entries are kept, and how many it has. Both are 0 if all entries are too few.
  unsigned wanted;
  unsigned size;
};

/// For one warp. It leaves the histogram cleared.
__device__ void find_bucket(unsigned* histogram, unsigned wanted, Bucket& bucket) {
  constexpr int kEach = kDigits / kWarpSize;
  const int highest = kDigits - 1 - kEach * cuda::lane_index();
  unsigned sizes[kEach];
  unsigned own = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    own += sizes[i] = histogram[highest - i];
    histogram[highest - i] = 0;
  }
  unsigned above = cuda::warp_inclusive_sum(own) - own;
  if (above >= wanted) return;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (above < wanted && above + sizes[i] >= wanted)
      bucket = {highest - i, wanted - above, sizes[i]};
    above += sizes[i];
  }
  if (highest < kEach && above < wanted) bucket = {0, 0, 0};
}

/// With `fixed_count` above 0, every query has that many candidates.
__global__ void __launch_bounds__(kMostThreads)
    select_kernel(Lists lists, Stage stage, Index fixed_count) {
  __shared__ unsigned histogram[kDigits];
  __shared__ Bucket bucket;
  __shared__ unsigned kept;
  __shared__ Index worst;

  const int query = static_cast<int>(blockIdx.x);
  const Index count = fixed_count > 0 ? fixed_count : stored_candidates(lists, stage, query);
  if (count == 0) return;
  Entry* best = lists.best + query * lists.keep;
  const Entry* candidates = lists.candidates + query * lists.capacity;
  const Index total = lists.keep + count;
  const auto entry_at = [&](Index i) {
    return i < lists.keep ? best[i] : candidates[i - lists.keep];
  };

  for (unsigned i = threadIdx.x; i < kDigits; i += blockDim.x) histogram[i] = 0;
  if (threadIdx.x == 0) {
    kept = 0;
    worst = INT64_MAX;
  }
  __syncthreads();

  Key least = 0;
  Key known = 0;
  auto wanted = static_cast<unsigned>(lists.keep);
  for (int shift = 128 - kDigitBits;; shift -= kDigitBits) {
    for (Index i = threadIdx.x; i < total; i += blockDim.x) {
      const Entry entry = entry_at(i);
      const Key key = key_of(entry);
      if (entry.row != kNone && (key & known) == least)
        atomicAdd(&histogram[static_cast<unsigned>(key >> shift) % kDigits], 1U);
    }
    __syncthreads();
    if (threadIdx.x < kWarpSize) find_bucket(histogram, wanted, bucket);
    __syncthreads();
    least |= static_cast<Key>(bucket.digit) << shift;
    known |= Key{kDigits - 1} << shift;
    wanted = bucket.wanted;
    if (wanted == bucket.size) break;
  }

  // The worst of any K distinct rows is a safe K-th score, so it is used even where the list stays
  // as it is: in a seed stage, and after an overflow.
  const bool keeps = stage.seed_groups == 0 && lists.status->overflowed > stage.number;
  Index own_worst = INT64_MAX;
  for (Index first = 0; first < total; first += blockDim.x) {
    const Index i = first + threadIdx.x;
    const Entry entry = i < total ? entry_at(i) : Entry{0, kNone};
    // The list is compacted in place, so its entries are read before any is overwritten.
    if (first < lists.keep) __syncthreads();
    if (entry.row == kNone || key_of(entry) < least) continue;
    own_worst = min(own_worst, ordered_signed_score(entry));
    if (keeps) best[atomicAdd(&kept, 1U)] = entry;
  }
  own_worst = cuda::warp_reduce(own_worst, [](Index a, Index b) { return min(a, b); });
  if (cuda::lane_index() == 0) cuda::lower_to(worst, own_worst);
  __syncthreads();
  if (threadIdx.x > 0) return;
  if (wanted > 0)
    lists.kth_scores[query] =
        fmax(lists.kth_scores[query], __longlong_as_double(flip_negative(worst)));
  if (lists.counts[query] > lists.capacity)
    atomicMax(&lists.status->most_candidates, lists.counts[query]);
  lists.counts[query] = 0;
}

__global__ void pack_kernel(Lists lists, Stage stage, Match* matches, Index* starts) {
  const int query = static_cast<int>(blockIdx.x);
  const int count = stored_candidates(lists, stage, query);
  if (count == 0) return;
  if (threadIdx.x == 0) {
    starts[query] = cuda::add_to(lists.status->packed, count);
    atomicMax(&lists.status->most_candidates, lists.counts[query]);
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
    const Entry entry = lists.candidates[query * lists.capacity + i];
    matches[starts[query] + i] = {query, entry.signed_score, entry.row};
  }
}

/// Many queries fill the GPU with a warp each, and have few candidates unless K is large.
int threads_for(const Lists& lists) {
  const Index most = lists.keep + lists.capacity;
  const auto wanted =
      static_cast<std::uint64_t>(std::clamp(8 * kKiB / lists.queries, lists.keep, most));
  return static_cast<int>(
      std::clamp<std::uint64_t>(std::bit_ceil(wanted), kWarpSize, kMostThreads));
}

}  // namespace

void reset_lists(cuda::Device& device, const Lists& lists, double least_score, int seed_groups) {
  const Index each = std::max({lists.keep, Index{seed_groups}, Index{1}});
  cuda::for_each(device, lists.queries * each, [=] __device__(Index i) {
    const Index query = i / each;
    const Index place = i - query * each;
    if (place < lists.keep) lists.best[query * lists.keep + place] = {0, kNone};
    if (place < seed_groups) lists.candidates[query * lists.capacity + place] = {0, 0};
    if (place > 0) return;
    lists.counts[query] = 0;
    lists.kth_scores[query] = least_score;
  });
}

void select_best(cuda::Device& device, const Lists& lists, const Stage& stage) {
  cuda::launch(device, select_kernel, {.blocks = lists.queries, .threads = threads_for(lists)},
               lists, stage, 0);
}

void merge_lists(cuda::Device& device, Lists lists) {
  lists.capacity = lists.keep;
  cuda::launch(device, select_kernel, {.blocks = lists.queries, .threads = threads_for(lists)},
               lists, Stage{}, lists.keep);
}

void pack_candidates(cuda::Device& device, const Lists& lists, const Stage& stage, Match* matches,
                     Index* starts) {
  cuda::launch(device, pack_kernel, {.blocks = lists.queries, .threads = threads_for(lists)}, lists,
               stage, matches, starts);
}

}  // namespace shardrun::search
