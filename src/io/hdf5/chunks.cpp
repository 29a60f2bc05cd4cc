#include "io/hdf5/chunks.hpp"

#include <algorithm>

#include "io/hdf5/handle.hpp"
#include "io/hdf5/places.hpp"
#include "io/inflate.hpp"
#include "io/store.hpp"
#include "math/simd.hpp"

namespace shardrun {
namespace {

/// The shuffle filter stores all first bytes, then all second ones, and so on.
void unshuffle(std::span<const std::byte> planes, Index size, std::byte* to) {
  const Index count = std::ssize(planes) / size;
  const auto weave = [&](auto bytes) {
    with_simd([=, from = planes.data()](auto /*width*/) {
      for (Index i = 0; i < count; ++i) {
        for (Index plane = 0; plane < bytes; ++plane)
          to[i * bytes + plane] = from[plane * count + i];
      }
    });
  };
  if (size == 4) return weave(std::integral_constant<Index, 4>());
  if (size == 8) return weave(std::integral_constant<Index, 8>());
  weave(size);
}

class FileChunks final : public Chunks {
 public:
  FileChunks(const ChunkedDataset& dataset, DType dtype, std::vector<H5Z_filter_t> filters)
      : name_(dataset.name),
        file_(dataset.file),
        element_bytes_(dtype.bytes),
        chunk_bytes_(claimed_bytes(name_, dtype, dataset.chunk)),
        filters_(std::move(filters)) {
    constexpr Index kPlacesInPage = 4096;
    const Index count = element_count(dataset.grid);
    places_ = Pages::even(file_, count, kPlacesInPage, kBytes<ChunkPlace>,
                          [=](Index /*page*/, Range chunks, const Store& store) {
                            const auto places = find_places(dataset, chunks);
                            store.write(chunks.begin * kBytes<ChunkPlace>,
                                        std::as_bytes(std::span(places)));
                          });
    if (filters_.empty()) return;
    constexpr Index kMostPages = 64 * kKiB;
    const Index in_page = std::max(ceil_div(256 * kKiB, chunk_bytes_), ceil_div(count, kMostPages));
    unpacked_ = Pages::even(
        file_, count, in_page, chunk_bytes_,
        [this](Index /*page*/, Range chunks, const Store& store) { unpack(chunks, store); });
  }

  void locate(Index first, std::span<const std::byte*> addresses) const override {
    const Range chunks{first, first + std::ssize(addresses)};
    if (unpacked_) {
      const std::byte* start = unpacked_->read(chunks);
      for (Index i = 0; i < chunks.size(); ++i) addresses[i] = start + i * chunk_bytes_;
      return;
    }
    std::ranges::transform(places(chunks), addresses.begin(), [&](const ChunkPlace& place) {
      if (place.stored.size() != chunk_bytes_) refuse_damage();
      return file_->bytes().data() + place.stored.begin;
    });
  }

  void require_unchanged() const override { file_->require_unchanged(); }

 private:
  [[nodiscard]] std::span<const ChunkPlace> places(Range chunks) const {
    return {reinterpret_cast<const ChunkPlace*>(places_->read(chunks)),
            static_cast<std::size_t>(chunks.size())};
  }

  void unpack(Range chunks, const Store& store) const {
    // Every thread may be here at once, so a large chunk must take no working memory.
    const Index needed = std::ssize(filters_) * chunk_bytes_;
    const auto on_disk = needed > 2 * kMiB ? std::make_unique<Store>(needed) : nullptr;
    const auto in_memory = std::make_unique_for_overwrite<std::byte[]>(on_disk ? 0 : needed);
    std::byte* room = on_disk ? on_disk->reserve({0, needed}) : in_memory.get();
    Index offset = chunks.begin * chunk_bytes_;
    for (const ChunkPlace& place : places(chunks)) {
      auto bytes = file_->bytes().subspan(place.stored.begin, place.stored.size());
      for (std::size_t filter = filters_.size(); filter-- > 0;) {
        if ((place.skipped_filters >> filter & 1U) != 0) continue;
        const std::span<std::byte> undone(room + filter * chunk_bytes_, chunk_bytes_);
        if (filters_[filter] == H5Z_FILTER_DEFLATE) {
          if (!inflate(Wrapper::Zlib, bytes, undone)) refuse_damage();
        } else {
          if (bytes.size() != undone.size()) refuse_damage();
          unshuffle(bytes, element_bytes_, undone.data());
        }
        bytes = undone;
      }
      if (std::ssize(bytes) != chunk_bytes_) refuse_damage();
      store.write(offset, bytes);
      offset += chunk_bytes_;
    }
  }

  [[noreturn]] void refuse_damage() const {
    refuse("{} is damaged: a chunk does not hold what was saved; copy or save it again", name_);
  }

  std::string name_;
  std::shared_ptr<const Mapping> file_;
  Index element_bytes_;
  Index chunk_bytes_;
  /// In the order in which they were applied.
  std::vector<H5Z_filter_t> filters_;
  std::shared_ptr<const Pages> places_;
  std::shared_ptr<const Pages> unpacked_;
};

}  // namespace

std::shared_ptr<const Chunks> find_chunks(const std::string& name, hid_t dataset,
                                          const std::shared_ptr<const Mapping>& file,
                                          const Layout& layout, const Shape& chunk) {
  const Handle creation(H5Dget_create_plist(dataset), name);
  std::vector<H5Z_filter_t> filters(checked(H5Pget_nfilters(creation), name));
  for (unsigned i = 0; i < filters.size(); ++i)
    filters[i] = H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
  constexpr std::array kKnown{H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE};
  const bool are_known = std::ranges::equal(filters, kKnown) || filters.empty() ||
                         (filters.size() == 1 && std::ranges::count(kKnown, filters[0]) > 0);
  // HDF5's only chunk option leaves the chunks at an edge unfiltered.
  unsigned options = 0;
  checked(H5Pget_chunk_opts(creation, &options), name);
  if (!are_known || options != 0) return nullptr;

  ChunkedDataset found{name, file, {}, chunk, layout.shape};
  std::ranges::transform(layout.shape, chunk, found.grid.begin(),
                         [](Index all, Index one) { return ceil_div(all, one); });
  const Handle space(H5Dget_space(dataset), name);
  hsize_t written = 0;
  checked(H5Dget_num_chunks(dataset, space, &written), name);
  if (written != static_cast<hsize_t>(element_count(found.grid))) return nullptr;
  // Chunks are unpacked whole, and those of a dataset that may grow can be mostly padding.
  const auto padded =
      static_cast<double>(written) * static_cast<double>(claimed_bytes(name, layout.dtype, chunk));
  if (!filters.empty() &&
      padded > static_cast<double>(2 * element_count(layout.shape) * layout.dtype.bytes + 4 * kMiB))
    return nullptr;
  checked(H5Rcreate(&found.reference, dataset, ".", H5R_OBJECT, -1), name);
  return std::make_shared<const FileChunks>(found, layout.dtype, std::move(filters));
}

}  // namespace shardrun
