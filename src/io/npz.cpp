// NumPy's zip archives. A stored member is mapped where it lies; a compressed one is unpacked.
#include <zip.h>

#include <cstdio>

#include "io/formats.hpp"
#include "io/npy.hpp"
#include "io/store.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

class Archive {
 public:
  explicit Archive(const std::string& path)
      : path_(path),
        mapping_(std::make_shared<const Mapping>(File::for_reading(path))),
        stream_(std::fopen(path.c_str(), "rbe")) {
    // The source owns the stream, and then the archive owns the source.
    zip_source_t* source = zip_source_filep_create(stream_, 0, -1, nullptr);
    zip_.reset(source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr);
    if (zip_) return;
    zip_source_free(source);
    refuse("{} is truncated, or is not a .npz file; copy it again, or write it with numpy.savez",
           path);
  }

  [[nodiscard]] Index count() const { return zip_get_num_entries(zip_.get(), 0); }
  [[nodiscard]] std::string_view name(Index member) const {
    const char* found = zip_get_name(zip_.get(), member, 0);
    return found != nullptr ? found : "";
  }

  [[nodiscard]] Array open(Index member, const std::string& key) const {
    const std::string name = path_ + ":" + key;
    zip_stat_t entry{};
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(zip_.get(), member, 0), zip_fclose);
    if (!file || zip_stat_index(zip_.get(), member, 0, &entry) != 0)
      refuse_damage(name, zip_strerror(zip_.get()));
    // Deflate packs 1,032 bytes into one at most.
    if (entry.size / 1100 > mapping_->bytes().size())
      refuse_damage(name, "it claims more than the file can hold");
    const auto size = static_cast<Index>(entry.size);
    std::string piece;
    const auto read = [&](Index most) {
      piece.resize(most);
      const auto length = zip_fread(file.get(), piece.data(), most);
      if (length < 0) refuse_damage(name, zip_file_strerror(file.get()));
      piece.resize(length);
      return length > 0;
    };
    read(std::min(size, kMostNpyHeader));
    const NpyHeader header = read_npy_header(name, piece, size);
    // libzip does not say where a member starts, but its stream is now just past what was read.
    const Index start = ftello(stream_) - std::ssize(piece);
    if (entry.comp_method == ZIP_CM_STORE && start >= 0 && start <= std::ssize(mapping_->text()) &&
        mapping_->text().substr(start).starts_with(piece))
      return header.array_at(name, mapping_, start);

    const auto store = std::make_shared<const Store>(size);
    Index done = 0;
    do {
      if (std::ssize(piece) > size - done) refuse_damage(name, "it is longer than it claims");
      store->write(done, std::as_bytes(std::span(piece)));
      done += std::ssize(piece);
    } while (read(256 * kKiB));
    if (done < size) refuse_damage(name, "it is shorter than it claims");
    return header.array_at(name, {store, &store->mapping()}, 0);
  }

 private:
  [[noreturn]] static void refuse_damage(const std::string& name, const char* cause) {
    refuse("{} is damaged: {}; copy or save it again", name, cause);
  }

  std::string path_;
  std::shared_ptr<const Mapping> mapping_;
  std::FILE* stream_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

}  // namespace

Container list_npz(const std::string& path) {
  constexpr std::string_view kSuffix = ".npy";
  const auto archive = std::make_shared<const Archive>(path);
  Container found;
  for (Index member = 0; member < archive->count(); ++member) {
    const std::string_view name = archive->name(member);
    if (!name.ends_with(kSuffix)) continue;
    const std::string key(name.substr(0, name.size() - kSuffix.size()));
    found.emplace_back(key, [=] { return archive->open(member, key); });
  }
  return found;
}

}  // namespace shardrun
