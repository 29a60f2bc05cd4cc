// Where values go that had to be decoded: a temporary file, which takes no working memory.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "io/file.hpp"
#include "io/strided.hpp"

namespace shardrun {

/// A stretch of one file in TMPDIR, which all share, so that many inputs need few descriptors.
/// It takes space on the disk only where it is written.
class Store {
 public:
  explicit Store(Index bytes);
  ~Store();
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  void write(Index offset, std::span<const std::byte> bytes) const {
    file_->write(start_ + offset, bytes);
  }
  /// For a library that decodes straight into memory. It fails here if the disk is full.
  [[nodiscard]] std::byte* reserve(Range bytes) const;
  [[nodiscard]] const Mapping& mapping() const { return *mapping_; }

 private:
  std::shared_ptr<File> file_;
  Index start_ = 0;
  std::unique_ptr<Mapping> mapping_;
};

/// Rows that are decoded a page at a time, when first read. So a rank decodes only its own, once,
/// on all its threads.
class Pages {
 public:
  /// `decode(rows, store)` puts one page's rows in their place.
  using Decode = std::function<void(Range rows, const Store& store)>;

  Pages(std::shared_ptr<const Mapping> file, Blocks rows, Index row_bytes, Decode decode)
      : file_(std::move(file)),
        rows_(rows),
        decode_(std::move(decode)),
        store_(rows.length * row_bytes),
        pages_(rows.count()) {}

  /// An array over the store from byte `offset`, whose first axis is the rows.
  static Array array_of(const std::string& name, const std::shared_ptr<const Pages>& pages,
                        Index offset, const Layout& layout);

 private:
  struct Page {
    std::mutex mutex;
    bool is_decoded = false;
  };

  void require(Range rows) const;

  std::shared_ptr<const Mapping> file_;
  Blocks rows_;
  Decode decode_;
  Store store_;
  mutable std::vector<Page> pages_;
};

}  // namespace shardrun
