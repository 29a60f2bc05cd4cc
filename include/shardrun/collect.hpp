// The pass with a result of any size.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "shardrun/context.hpp"
#include "shardrun/spill.hpp"

namespace shardrun {

namespace detail {

/// Merges sorted runs, which it consumes in place.
template <class T>
class RunMerger {
 public:
  explicit RunMerger(std::vector<std::span<const T>>& runs) {
    for (auto& run : runs) {
      if (!run.empty()) heap_.push_back(&run);
    }
    std::make_heap(heap_.begin(), heap_.end(), later);
  }

  [[nodiscard]] bool done() const { return heap_.empty(); }

  /// Appends to `out` until it holds `limit` records, or a run ends.
  void take(std::vector<T>& out, std::size_t limit) {
    while (out.size() < limit && !done()) {
      std::pop_heap(heap_.begin(), heap_.end(), later);
      auto& run = *heap_.back();
      do {
        out.push_back(run.front());
        run = run.subspan(1);
      } while (!run.empty() && out.size() < limit &&
               (heap_.size() == 1 || run.front() < heap_.front()->front()));
      if (run.empty()) return heap_.pop_back();
      std::push_heap(heap_.begin(), heap_.end(), later);
    }
  }

 private:
  static bool later(const std::span<const T>* a, const std::span<const T>* b) {
    return b->front() < a->front();
  }
  std::vector<std::span<const T>*> heap_;
};

}  // namespace detail

/// Gathers any number of records from all workers and ranks, and hands them to the root in the
/// order of their `operator<`, which must be total. What exceeds `budget` bytes spills to disk.
template <class T>
class Collector {
 public:
  using Emit = std::function<void(std::span<const T>)>;

  /// `budget` is the same on every rank.
  Collector(Context& context, int workers, Index budget)
      : context_(context),
        buffers_(workers),
        buffer_length_(std::max<Index>(budget / 3 / workers / kBytes<T>, 16)),
        chunk_length_(std::clamp<Index>(budget / 3 / most_chunks(context.team()) / kBytes<T>, 16,
                                        64 * kKiB)) {}

  void add(int worker, const T& record) {
    auto& records = buffers_[worker].records;
    if (records.size() == buffer_length_) spill(records);
    records.push_back(record);
  }

  /// Collective: calls `emit` on the root with consecutive pieces of the result.
  void finish(const Emit& emit) {
    auto runs = sorted_runs();
    detail::RunMerger<T> own(runs);
    const auto next_chunk = [&] {
      std::vector<T> chunk;
      while (chunk.size() < chunk_length_ && !own.done()) own.take(chunk, chunk_length_);
      return chunk;
    };
    if (context_.team().size() > 1) return merge_ranks(next_chunk, emit);
    while (!own.done()) emit(next_chunk());
  }

 private:
  struct alignas(64) Buffer {
    std::vector<T> records;
  };

  /// One for each child, with its own, the merged one, and room for those two to grow.
  static Index most_chunks(const Team& team) {
    return static_cast<Index>(std::bit_width(static_cast<unsigned>(team.size() - 1))) + 4;
  }

  void spill(std::vector<T>& records) {
    std::sort(records.begin(), records.end());
    const std::scoped_lock lock(spill_mutex_);
    if (!spill_) spill_ = std::make_unique<SpillFile>(context_.resources().scratch);
    spill_->append(std::as_bytes(std::span(records)));
    records.clear();
  }

  std::vector<std::span<const T>> sorted_runs() {
    std::vector<std::span<const T>> runs(buffers_.size());
    context_.parallel({0, std::ssize(buffers_)}, 1, static_cast<int>(buffers_.size()),
                      [&](Range worker, int /*thread*/) {
                        auto& records = buffers_[worker.begin].records;
                        std::sort(records.begin(), records.end());
                        runs[worker.begin] = records;
                      });
    const auto bytes = spill_ ? spill_->contents() : std::span<const std::byte>();
    for (std::size_t at = 0; at < bytes.size(); at += buffer_length_ * sizeof(T)) {
      runs.emplace_back(reinterpret_cast<const T*>(&bytes[at]), buffer_length_);
    }
    return runs;
  }

  /// Each rank merges its own chunks with its children's, and streams the result to its parent. A
  /// short chunk is a stream's last.
  template <class NextChunk>
  void merge_ranks(const NextChunk& next_chunk, const Emit& emit) {
    Team& team = context_.team();
    const std::size_t own = team.children().size();
    std::vector<std::vector<T>> chunks(own + 1);
    std::vector<std::span<const T>> left(own + 1);
    std::vector<bool> has_ended(own + 1);
    std::vector<T> merged;
    for (bool is_last = false; !is_last;) {
      for (std::size_t i = 0; i <= own; ++i) {
        if (!left[i].empty() || has_ended[i]) continue;
        chunks[i] =
            i == own ? next_chunk() : team.transfer<T>({}, Team::kNobody, team.children()[i]);
        left[i] = chunks[i];
        has_ended[i] = chunks[i].size() < chunk_length_;
      }
      detail::RunMerger<T> merger(left);
      is_last = merger.done();
      merger.take(merged, chunk_length_);
      if (merged.size() < chunk_length_ && !is_last) continue;
      if (team.is_root()) {
        emit(merged);
      } else {
        team.transfer<T>(merged, team.parent(), Team::kNobody);
      }
      merged.clear();
    }
  }

  Context& context_;
  std::vector<Buffer> buffers_;
  std::size_t buffer_length_;
  std::size_t chunk_length_;
  std::mutex spill_mutex_;
  std::unique_ptr<SpillFile> spill_;
};

}  // namespace shardrun
