// The pass with a result of any size.
#pragma once

#include <algorithm>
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
        chunk_length_(std::clamp<Index>(budget / 3 / (2 * context.team().size() + 2) / kBytes<T>,
                                        16, 64 * kKiB)) {}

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

  /// The root asks for chunks from the ranks that it is running out of. A short one is the last.
  template <class NextChunk>
  void merge_ranks(const NextChunk& next_chunk, const Emit& emit) {
    constexpr char kWanted = 'w';
    constexpr char kStocked = 's';
    constexpr char kEnded = 'e';
    Team& team = context_.team();
    std::string states(team.size(), kWanted);
    std::vector<std::vector<T>> stock(team.size());
    std::vector<T> chunk = next_chunk();
    while (states.find(kWanted) != std::string::npos) {
      const bool wanted = states[team.rank()] == kWanted;
      const auto sent = team.gather(wanted ? std::span<const T>(chunk) : std::span<const T>());
      if (wanted) chunk = next_chunk();
      for (std::size_t rank = 0; rank < sent.size(); ++rank) {
        stock[rank].insert(stock[rank].end(), sent[rank].begin(), sent[rank].end());
        if (states[rank] != kWanted) continue;
        states[rank] = sent[rank].size() < chunk_length_ ? kEnded : kStocked;
      }
      if (team.is_root()) {
        emit_settled(stock, [&](std::size_t rank) { return states[rank] != kEnded; }, emit);
        for (std::size_t rank = 0; rank < stock.size(); ++rank) {
          if (states[rank] == kStocked && stock[rank].size() < chunk_length_ / 2) {
            states[rank] = kWanted;
          }
        }
      }
      team.broadcast(states);
    }
  }

  /// Emits and removes records until the stock of a rank that has more to send runs out.
  template <class HasMore>
  void emit_settled(std::vector<std::vector<T>>& stock, const HasMore& has_more, const Emit& emit) {
    std::vector<std::span<const T>> runs(stock.begin(), stock.end());
    detail::RunMerger<T> merger(runs);
    const auto starved = [&] {
      for (std::size_t rank = 0; rank < runs.size(); ++rank) {
        if (runs[rank].empty() && has_more(rank)) return true;
      }
      return false;
    };
    std::vector<T> merged;
    while (!merger.done() && !starved()) {
      merged.clear();
      merger.take(merged, chunk_length_);
      emit(merged);
    }
    for (std::size_t rank = 0; rank < stock.size(); ++rank) {
      stock[rank].erase(stock[rank].begin(), stock[rank].end() - runs[rank].size());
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
