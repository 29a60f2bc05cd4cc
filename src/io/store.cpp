#include "io/store.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "shardrun/error.hpp"

namespace shardrun {

namespace {

constexpr Index kLargestPage = 64 * kKiB;
/// Linux lets one thread at a time write to a file.
constexpr std::size_t kFiles = 16;

}  // namespace

Store::Store(Index bytes) {
  static std::mutex mutex;
  static std::array<std::weak_ptr<File>, kFiles> files;
  static std::size_t turn = 0;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<File>& shared = files[turn++ % kFiles];
  file_ = shared.lock();
  if (!file_) shared = file_ = std::make_shared<File>(File::temporary(""));
  start_ = round_up(file_->size(), kLargestPage);
  if (ftruncate(file_->descriptor(), start_ + bytes) != 0)
    fail("cannot make {} of {}: {}; set TMPDIR to a larger disk", file_->name(), format_size(bytes),
         system_message());
  mapping_ = std::make_unique<Mapping>(*file_, bytes, start_, true);
}

Store::~Store() {
  fallocate(file_->descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start_,
            std::ssize(mapping_->bytes()));
}

std::byte* Store::reserve(Range bytes) const {
  file_->reserve(start_ + bytes.begin, bytes.size());
  // One call costs less than a fault on each page. Old kernels lack it, which does no harm.
  constexpr int kPopulateWrite = 23;
  const Index first = bytes.begin / kLargestPage * kLargestPage;
  // Much more than this would go to the disk as zeros, before it is filled.
  madvise(mapping_->writable() + first, std::min(bytes.end - first, kKiB * kMiB), kPopulateWrite);
  return mapping_->writable() + bytes.begin;
}

std::shared_ptr<const Pages> Pages::even(std::shared_ptr<const Mapping> file, Index rows,
                                         Index page_rows, Index row_bytes, Decode decode) {
  std::vector<Index> first_rows{0};
  for_pieces({0, rows}, page_rows, [&](Range page) { first_rows.push_back(page.end); });
  return std::make_shared<const Pages>(std::move(file), std::move(first_rows), row_bytes,
                                       std::move(decode));
}

void Pages::decode(Index number) const {
  if (!pages_[number].is_decoded)
    decode_(number, {first_rows_[number], first_rows_[number + 1]}, store_);
  pages_[number].is_decoded = true;
}

void Pages::require(Range rows) const {
  Index number = std::ranges::upper_bound(first_rows_, rows.begin) - first_rows_.begin() - 1;
  for (; first_rows_[number] < rows.end; ++number) {
    if (pages_[number].is_decoded) continue;
    std::unique_lock lock(pages_[number].mutex, std::try_to_lock);
    if (!lock) {
      decode_ahead(number);
      lock.lock();
    }
    decode(number);
  }
}

/// Another thread has the page, and this one would only wait.
void Pages::decode_ahead(Index busy) const {
  constexpr Index kFarthest = 64;
  for (Index number = busy + 1;
       number < std::min(busy + kFarthest, std::ssize(pages_)) && !pages_[busy].is_decoded;
       ++number) {
    const std::unique_lock lock(pages_[number].mutex, std::try_to_lock);
    try {
      if (lock) decode(number);
    } catch (const Error&) {
      return;  // Whoever needs that page will meet its fault.
    }
  }
}

Array Pages::array_of(const std::string& name, const std::shared_ptr<const Pages>& pages,
                      Index offset, const Layout& layout) {
  struct PagedSource final : StridedSource {
    PagedSource(const std::shared_ptr<const Pages>& all, Index offset, const Layout& layout)
        : StridedSource(all->store_.mapping().bytes().data() + offset, layout, all),
          pages(*all),
          width(element_count(layout.shape) / std::max<Index>(all->rows(), 1)) {}

    [[nodiscard]] const std::byte* view(Range elements) const override {
      pages.require({elements.begin / width, ceil_div(elements.end, width)});
      return StridedSource::view(elements);
    }
    void copy(Range elements, Destination destination) const override {
      pages.require({elements.begin / width, ceil_div(elements.end, width)});
      StridedSource::copy(elements, destination);
    }
    void require_unchanged() const override { pages.file_->require_unchanged(); }

    const Pages& pages;
    Index width;
  };
  return {name, layout.dtype, layout.shape,
          std::make_shared<PagedSource>(pages, pages->rows() > 0 ? offset : 0, layout)};
}

}  // namespace shardrun
