#include "io/shared_files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "shardrun/error.hpp"

namespace shardrun {

bool has_coherent_writes(const std::string& folder) {
  constexpr std::uint32_t kZfs = 0x2FC12FC1;
  constexpr std::uint32_t kLustre = 0x0BD00BD0;
  constexpr std::uint32_t kGpfs = 0x47504653;
  // Those of one host, and those that keep POSIX's promises across hosts.
  constexpr auto kCoherent = std::to_array<std::uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
       OVERLAYFS_SUPER_MAGIC, kZfs, kLustre, kGpfs});
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 &&
         std::ranges::contains(kCoherent, static_cast<std::uint32_t>(system.f_type));
}

void sync_to_disk(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot do it for a folder, and some folders may be written but not read.
  const bool is_done = descriptor < 0 ? errno == EACCES : fsync(descriptor) == 0 || errno == EINVAL;
  const std::string cause = system_message();
  if (descriptor >= 0) close(descriptor);
  if (!is_done) fail("cannot write {}: {}", path, cause);
}

Lock try_lock(const File& file) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  if (fcntl(file.descriptor(), F_OFD_SETLK, &whole) == 0) return Lock::Taken;
  return errno == EAGAIN || errno == EACCES ? Lock::HeldElsewhere : Lock::Unsupported;
}

}  // namespace shardrun
