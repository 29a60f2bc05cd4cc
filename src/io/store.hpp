// Where values go that had to be decoded: a temporary file, which takes no working memory.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "io/file.hpp"
#include "io/strided.hpp"

namespace shardrun {

/// A stretch of one of a few shared files in TMPDIR, so that many inputs need few descriptors.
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
  /// It puts one page's rows in their place.
  using Decode = std::function<void(Index page, Range rows, const Store& store)>;

  /// `first_rows` has each page's, and then the count of all.
  Pages(std::shared_ptr<const Mapping> file, std::vector<Index> first_rows, Index row_bytes,
        Decode decode)
      : file_(std::move(file)),
        first_rows_(std::move(first_rows)),
        row_bytes_(row_bytes),
        decode_(std::move(decode)),
        store_(rows() * row_bytes),
        pages_(first_rows_.size() - 1) {}

  /// With `page_rows` in each page.
  static std::shared_ptr<const Pages> even(std::shared_ptr<const Mapping> file, Index rows,
                                           Index page_rows, Index row_bytes, Decode decode);

  /// The first of some rows, once they are decoded.
  [[nodiscard]] const std::byte* read(Range rows) const {
    require(rows);
    return store_.mapping().bytes().data() + rows.begin * row_bytes_;
  }

  /// An array over the store from byte `offset`, whose first axis is the rows.
  static Array array_of(const std::string& name, const std::shared_ptr<const Pages>& pages,
                        Index offset, const Layout& layout);

 private:
  struct Page {
    std::mutex mutex;
    std::atomic<bool> is_decoded = false;
  };

  [[nodiscard]] Index rows() const { return first_rows_.back(); }
  void require(Range rows) const;
  /// With the page's mutex held.
  void decode(Index number) const;
  void decode_ahead(Index busy) const;

  std::shared_ptr<const Mapping> file_;
  std::vector<Index> first_rows_;
  Index row_bytes_;
  Decode decode_;
  Store store_;
  mutable std::vector<Page> pages_;
};

}  // namespace shardrun
