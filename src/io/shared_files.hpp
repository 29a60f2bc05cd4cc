// How results become durable and visible on a file system that several hosts share.
//
// 1. Several ranks write to one file only where the file system keeps their caches coherent.
//    Anywhere else, NFS above all, each file has one writer.
// 2. Every writer syncs its files itself, since `fsync` covers only its own host's pages.
// 3. After all have done so, one rank renames the folder into place and syncs its parent.
#pragma once

#include <cstdint>
#include <string>

#include "io/file.hpp"

namespace shardrun {

/// Whether writes from several ranks to parts of one file in this folder are safe.
bool has_coherent_writes(const std::string& folder);

/// Waits until this host's writes to a file or folder would outlast a crash.
void sync_to_disk(const std::string& path);

enum class Lock : std::uint8_t { Taken, HeldElsewhere, Unsupported };

/// Tries for a lock that lasts until the file is closed. It is one of `fcntl`, because `flock` may
/// be local to a host.
Lock try_lock(const File& file);

}  // namespace shardrun
