#include "io/file.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "shardrun/error.hpp"
#include "shardrun/spill.hpp"

namespace shardrun {

std::string system_message() {
  return std::generic_category().message(errno);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string beside_library(const char* name) {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&host_name), &library);
  return std::filesystem::path(library.dli_fname).replace_filename(name);
}

bool is_in_memory(const std::string& folder) {
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

std::string& spare_disk_folder() {
  static std::string folder;
  return folder;
}

std::string temporary_folder() {
  const char* given = std::getenv("TMPDIR");
  std::string chosen = given != nullptr && *given != '\0' ? given : "/tmp";
  if (!is_in_memory(chosen)) return chosen;
  for (const std::string& other : {std::string("/var/tmp"), spare_disk_folder()}) {
    if (access(other.c_str(), W_OK) == 0 && !is_in_memory(other)) return other;
  }
  return chosen;
}

File File::for_reading(const std::string& path) {
  // O_NONBLOCK, or opening a pipe would wait for its writer.
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  struct stat status{};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &status) != 0) {
    const std::string cause = system_message();
    refuse("cannot read {} on {}: {}; check the path, which every rank must see", path, host_name(),
           cause);
  }
  if (!S_ISREG(status.st_mode)) refuse("{} is a folder, pipe or device; name a file", path);
  return file;
}

File File::for_writing(const std::string& path) {
  File file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), path);
  if (file.descriptor_ < 0) fail("cannot create {}: {}", path, system_message());
  return file;
}

File File::temporary(const std::string& folder) {
  const std::string parent = folder.empty() || is_in_memory(folder) ? temporary_folder() : folder;
  std::string path = parent + "/shardrun-XXXXXX";
  File file(mkostemp(path.data(), O_CLOEXEC), "a temporary file in " + parent);
  if (file.descriptor_ < 0) {
    fail("cannot create {}: {}; set TMPDIR to a writable folder", file.name_, system_message());
  }
  unlink(path.c_str());
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Index File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("cannot read {}: {}", name_, system_message());
  return status.st_size;
}

void File::write(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      fail("cannot write {}: {}; free some space or use another disk", name_, system_message());
    }
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void File::reserve(Index offset, Index length) const {
  errno = length > 0 ? posix_fallocate(descriptor_, offset, length) : 0;
  if (errno != 0)
    fail("cannot write {}: {}; free some space, or set TMPDIR to a larger disk", name_,
         system_message());
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) {
    fail("cannot write {}: {}", name_, system_message());
  }
}

Mapping::Mapping(const File& file, Index length, Index offset, bool is_writable)
    : length_(length), path_(file.name()) {
  fstat(file.descriptor(), &status_);
  if (length == 0) return;
  void* data = mmap(nullptr, length_, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_SHARED,
                    file.descriptor(), offset);
  if (data == MAP_FAILED) {
    fail("cannot map {}: {}; check `ulimit -v`", file.name(), system_message());
  }
  data_ = static_cast<std::byte*>(data);
}

std::optional<struct stat> Mapping::status_now() const {
  struct stat now{};
  const bool is_same = stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev &&
                       now.st_ino == status_.st_ino;
  return is_same ? std::optional(now) : std::nullopt;
}

void Mapping::fail_as_changed() const {
  fail("{} changed during the run; leave the inputs unchanged and run again", path_);
}

void Mapping::require_unchanged() const {
  const auto now = status_now();
  if (now && (now->st_size != status_.st_size || now->st_mtim.tv_sec != status_.st_mtim.tv_sec ||
              now->st_mtim.tv_nsec != status_.st_mtim.tv_nsec))
    fail_as_changed();
}

void Mapping::require_in_place() const {
  if (!status_now()) fail_as_changed();
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, length_);
}

SpillFile::SpillFile(const std::string& folder)
    : file_(std::make_unique<File>(File::temporary(folder))) {}

SpillFile::~SpillFile() = default;

void SpillFile::append(std::span<const std::byte> bytes) {
  file_->write(size_, bytes);
  size_ += std::ssize(bytes);
}

std::byte* SpillFile::reserve(Index bytes) {
  file_->reserve(0, size_ = bytes);
  mapping_ = std::make_unique<Mapping>(*file_, size_, 0, true);
  return mapping_->writable();
}

std::span<const std::byte> SpillFile::contents() {
  mapping_ = std::make_unique<Mapping>(*file_, size_);
  return mapping_->bytes();
}

}  // namespace shardrun
