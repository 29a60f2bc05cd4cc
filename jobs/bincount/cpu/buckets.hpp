// Rows sorted by ranges of their bins, so that each range can be added up within the cache.
#pragma once

#include <span>
#include <vector>

#include "bincount/cpu/tally.hpp"
#include "bincount/problem.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::bincount {

/// One thread's rows. Each bucket is a list of pages, whose memory is used again after `clear`.
template <bool kIsWeighted>
class Buckets {
 public:
  void put(const Block& given) {
    const Block block = given;
    const Index count = ceil_div(block.bins_needed, kBucketBins);
    open_.resize(std::max(std::ssize(open_), count));
    pages_.resize(open_.size());
    size_ += std::ssize(block.bins);
    OpenPage* all = open_.data();
    for (std::size_t row = 0; row < block.bins.size(); ++row) {
      const std::int32_t bin = block.bins[row];
      OpenPage& open = all[bin >> kBucketBits];
      if (open.size == kPageRows) [[unlikely]]
        open = {pages_[bin >> kBucketBits].emplace_back(new_page()), 0};
      const auto [page, at] = open;
      open.size = at + 1;
      // There are too many buckets for the processor to follow by itself.
      __builtin_prefetch(page->bins + at + 16, 1);
      page->bins[at] = bin & (kBucketBins - 1);
      if constexpr (kIsWeighted) {
        __builtin_prefetch(page->weights + at + 8, 1);
        page->weights[at] = block.weights[row];
      }
    }
  }

  /// The rows in all buckets.
  [[nodiscard]] Index size() const { return size_; }

  /// Calls `visit(bins, weights)` for each page, with bins counted from the bucket's first.
  template <class Visit>
  void for_pages(Index bucket, const Visit& visit) const {
    if (bucket >= std::ssize(pages_)) return;
    for (const Page* page : pages_[bucket]) {
      const std::size_t size = page == open_[bucket].page ? open_[bucket].size : kPageRows;
      visit(std::span(page->bins, size), std::span(page->weights, kIsWeighted ? size : 0));
    }
  }

  void clear() {
    open_.clear();
    pages_.clear();
    size_ = slab_ = taken_ = 0;
  }

 private:
  static constexpr Index kPageRows = 496;

  struct alignas(64) Page {
    std::int32_t bins[kPageRows];
    double weights[kIsWeighted ? kPageRows : 1];
  };
  struct OpenPage {
    Page* page = nullptr;
    Index size = kPageRows;
  };

  /// Slabs grow fourfold, so that few rows take little memory and many get huge pages.
  static Index pages_in(Index slab) { return Index{4} << 2 * std::min<Index>(slab, 5); }

  Page* new_page() {
    if (taken_ == pages_in(slab_)) {
      ++slab_;
      taken_ = 0;
    }
    if (slab_ == std::ssize(slabs_)) slabs_.emplace_back(pages_in(slab_), Contents::Any);
    return slabs_[slab_].data() + taken_++;
  }

  std::vector<OpenPage> open_;
  std::vector<std::vector<Page*>> pages_;
  Index size_ = 0;
  std::vector<Buffer<Page>> slabs_;
  Index slab_ = 0;
  Index taken_ = 0;
};

}  // namespace shardrun::bincount
