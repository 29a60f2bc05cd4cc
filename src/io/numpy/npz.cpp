// NumPy's zip archives. A stored member is mapped where it lies; a compressed one is unpacked.
#include <zip.h>

#include <cstdio>

#include "io/formats.hpp"
#include "io/inflate.hpp"
#include "io/numpy/npy.hpp"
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
    if (zip_stat_index(zip_.get(), member, 0, &entry) != 0)
      refuse_damage(name, zip_strerror(zip_.get()));
    const bool is_stored = entry.comp_method == ZIP_CM_STORE;
    if (!is_stored && entry.comp_method != ZIP_CM_DEFLATE)
      refuse("{} is packed in a way that NumPy does not write; save it with numpy.savez_compressed",
             name);
    // Deflate packs 1,032 bytes into one at most.
    if (entry.size / 1100 > mapping_->bytes().size() || entry.comp_size > mapping_->bytes().size())
      refuse_damage(name, "it claims more than the file can hold");
    const auto size = static_cast<Index>(entry.size);
    const NpyHeader header = read_npy_header(name, peek(name, member, 0).bytes, size);
    const auto [first_bytes, start] = peek(name, member, ZIP_FL_COMPRESSED);
    if (start < 0 || start > std::ssize(mapping_->text()) ||
        !mapping_->text().substr(start).starts_with(first_bytes))
      refuse_damage(name, "its bytes are not where it says");
    if (is_stored) {
      Array array = header.array_at(name, mapping_, start);
      if (crc32_of(std::as_bytes(std::span(mapping_->text().substr(start, size)))) != entry.crc)
        refuse_damage(name, "its checksum is wrong");
      return array;
    }

    const auto store = std::make_shared<const Store>(size);
    const std::span<std::byte> unpacked(store->reserve({0, size}), size);
    if (!inflate(Wrapper::None,
                 std::as_bytes(std::span(mapping_->text().substr(start, entry.comp_size))),
                 unpacked) ||
        crc32_of(unpacked) != entry.crc)
      refuse_damage(name, "it does not unpack to what was saved");
    return header.array_at(name, {store, &store->mapping()}, 0);
  }

 private:
  struct Peek {
    std::string bytes;
    /// Where they lie in the file, if they were read as they are stored.
    Index start;
  };

  /// The beginning of a member.
  [[nodiscard]] Peek peek(const std::string& name, Index member, zip_flags_t flags) const {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(zip_.get(), member, flags), zip_fclose);
    if (!file) refuse_damage(name, zip_strerror(zip_.get()));
    std::string bytes(kMostNpyHeader, '\0');
    const auto length = zip_fread(file.get(), bytes.data(), bytes.size());
    if (length < 0) refuse_damage(name, zip_file_strerror(file.get()));
    bytes.resize(length);
    // libzip does not say where a member starts, but its stream is now just past what was read.
    return {bytes, ftello(stream_) - length};
  }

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
    // As in NumPy, the last of a name counts.
    std::erase_if(found, [&](const auto& earlier) { return earlier.first == key; });
    found.emplace_back(key, [=] { return archive->open(member, key); });
  }
  return found;
}

}  // namespace shardrun
