#include "io/store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "shardrun/error.hpp"

namespace shardrun {

Store::Store(Index bytes) {
  constexpr Index kLargestPage = 64 * kKiB;
  static std::mutex mutex;
  static std::weak_ptr<File> shared;
  const std::scoped_lock lock(mutex);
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
  errno = posix_fallocate(file_->descriptor(), start_ + bytes.begin, bytes.size());
  if (errno != 0)
    fail("cannot write {}: {}; free some space, or set TMPDIR to a larger disk", file_->name(),
         system_message());
  return mapping_->writable() + bytes.begin;
}

void Pages::require(Range rows) const {
  for (Index number = rows.begin / rows_.block_length; number * rows_.block_length < rows.end;
       ++number) {
    Page& page = pages_[number];
    const std::scoped_lock lock(page.mutex);
    if (!page.is_decoded) decode_(rows_.indices({number, number + 1}), store_);
    page.is_decoded = true;
  }
}

Array Pages::array_of(const std::string& name, const std::shared_ptr<const Pages>& pages,
                      Index offset, const Layout& layout) {
  struct PagedSource final : StridedSource {
    PagedSource(const std::shared_ptr<const Pages>& all, Index offset, const Layout& layout)
        : StridedSource(all->store_.mapping().bytes().data() + offset, layout, all),
          pages(*all),
          width(element_count(layout.shape) / std::max<Index>(all->rows_.length, 1)) {}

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
          std::make_shared<PagedSource>(pages, pages->rows_.length > 0 ? offset : 0, layout)};
}

}  // namespace shardrun
