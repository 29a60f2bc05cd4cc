#include "cli/result_folder.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cli/signals.hpp"
#include "io/shared_files.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"
#include "runtime/report.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReportName = "report.json";

constexpr const char* kLockName = "lock";
constexpr const char* kStagingName = "new";
constexpr const char* kEarlierName = "earlier";

fs::path resolved(const std::string& path) {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse("cannot use {}: {}", path, error.message());
  return whole.has_filename() ? whole : whole.parent_path();
}

fs::path nearest_existing(fs::path folder) {
  for (std::error_code ignored; !fs::exists(folder, ignored);) folder = folder.parent_path();
  return folder;
}

bool is_stale(const fs::path& folder) {
  std::error_code ignored;
  return fs::file_time_type::clock::now() - std::chrono::minutes(1) >
         fs::last_write_time(folder, ignored);
}

/// Clears up after a run that was killed. Returns false if the run is still alive, and so holds its
/// lock.
bool clear_abandoned(const fs::path& holder, const fs::path& target) {
  if (struct stat status{}; lstat(holder.c_str(), &status) != 0 || status.st_uid != geteuid())
    return true;
  std::error_code error;
  if (access((holder / kLockName).c_str(), W_OK) == 0) {
    const File file = File::for_writing(holder / kLockName);
    // The run writes to the file once it has the lock.
    if (file.size() > 0) {
      if (const Lock lock = try_lock(file); lock != Lock::Taken) return lock == Lock::Unsupported;
    } else if (fs::exists(holder / kStagingName, error) || !is_stale(holder)) {
      return true;
    }
  } else if (!is_stale(holder)) {
    return true;
  }
  // A kill between the two steps of `replace_target` leaves the only results here.
  if (fs::exists(holder / kEarlierName, error) && fs::exists(holder / kStagingName, error))
    fs::rename(holder / kStagingName, target, error);
  if (!error) fs::remove_all(holder, error);
  return true;
}

bool is_mount_point(const fs::path& folder) {
  struct statx own{};
  struct statx parent{};
  statx(AT_FDCWD, folder.c_str(), 0, 0, &own);
  statx(AT_FDCWD, folder.parent_path().c_str(), 0, 0, &parent);
  return (own.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
         own.stx_dev_major != parent.stx_dev_major || own.stx_dev_minor != parent.stx_dev_minor;
}

struct stat status_of(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status;
}

/// In a sticky folder, only the owners may rename.
bool may_rename(const fs::path& folder) {
  const struct stat parent = status_of(folder.parent_path());
  return (parent.st_mode & S_ISVTX) == 0 ||
         std::ranges::contains(std::array{uid_t{0}, parent.st_uid, status_of(folder).st_uid},
                               geteuid());
}

/// The group, the mode, and the extended attributes, which hold ACLs and Lustre's striping. The
/// files that are made in `to` then inherit from those as they would in `from`.
bool copy_attributes(const fs::path& from, const fs::path& to) {
  const struct stat status = status_of(from);
  if (chown(to.c_str(), geteuid() == 0 ? status.st_uid : -1, status.st_gid) != 0 &&
      status_of(to).st_gid != status.st_gid)
    return false;
  for (const char* inherited : {"system.posix_acl_access", "system.posix_acl_default"})
    removexattr(to.c_str(), inherited);
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(std::max<ssize_t>(listxattr(from.c_str(), names.data(), names.size()), 0));
  std::string value(XATTR_SIZE_MAX, '\0');
  for (std::string_view rest = names; !rest.empty();) {
    const std::string name(take_until(rest, '\0'));
    const ssize_t size = getxattr(from.c_str(), name.c_str(), value.data(), value.size());
    // Some attributes are the system's own, and cannot be set.
    if ((size < 0 || setxattr(to.c_str(), name.c_str(), value.data(), size, 0) != 0) &&
        name.starts_with("system.posix_acl"))
      return false;
  }
  chmod(to.c_str(), status.st_mode | S_IRWXU);
  return true;
}

}  // namespace

bool lies_within(const std::string& path, const std::string& folder) {
  return (resolved(path) / "").string().starts_with((resolved(folder) / "").string());
}

void write_csv(const fs::path& path, const std::function<void(Table&)>& fill) {
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "w"), std::fclose);
  if (!file) fail("cannot create {}: {}", path.string(), system_message());
  StreamTable table(file.get(), path, ',');
  fill(table);
  table.finish();
  if (std::fclose(file.release()) != 0)
    fail("cannot write {}: {}", path.string(), system_message());
}

ResultFolder::ResultFolder(const std::string& target, bool overwrite)
    : shown_(target),
      target_(target.empty() ? fs::path() : resolved(target)),
      overwrite_(overwrite) {}

ResultFolder::ResultFolder(Team& team, const std::string& target, bool overwrite,
                           const std::vector<std::string>& inputs)
    : ResultFolder(target, overwrite) {
  if (team.is_root()) create(inputs);
  std::string staging = staging_;
  team.broadcast(staging);
  staging_ = staging;
  std::error_code ignored;
  if (fs::is_directory(staging_, ignored)) scratch_ = staging_.parent_path();
  // If the root is killed outright, the launcher signals the others, and they clean up.
  remove_on_signal(scratch_);
  is_shared_ = team.min(!scratch_.empty() && has_coherent_writes(staging_) ? 1 : 0) > 0;
}

void ResultFolder::create(const std::vector<std::string>& inputs) {
  if (!target_.empty()) {
    for (const std::string& input : inputs) {
      if (fs::exists(input) && lies_within(input, target_))
        refuse("--out {} holds the input {}; choose another folder", shown_, input);
    }
  }
  const fs::path parent =
      target_.empty() ? fs::path(temporary_folder()) : nearest_existing(target_.parent_path());
  const std::string prefix =
      fmt::format(".shardrun-partial-{:x}-", std::hash<std::string>()(target_));
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    if (entry.path().filename().string().starts_with(prefix) && !clear_abandoned(entry, target_) &&
        !target_.empty())
      refuse("another run is writing --out {}; wait for it, or choose another folder", shown_);
  }
  if (!target_.empty()) require_replaceable();
  std::string holder = parent / (prefix + "XXXXXX");
  if (mkdtemp(holder.data()) == nullptr) {
    refuse("cannot write in {}: {}; choose another folder with {}", parent.string(),
           system_message(), target_.empty() ? "TMPDIR" : "--out");
  }
  holder_ = holder;
  remove_on_signal(holder_);
  lock_.emplace(File::for_writing(holder_ / kLockName));
  try_lock(*lock_);
  lock_->write(0, std::as_bytes(std::span("held")));
  if (!target_.empty() && !has_coherent_writes(holder_)) fsync(lock_->descriptor());
  staging_ = holder_ / kStagingName;
  fs::create_directory(staging_);
  if (fs::exists(target_) && !copy_attributes(target_, staging_)) {
    refuse("cannot give new results the group and ACL of --out {}: {}; name a new folder inside it",
           shown_, system_message());
  }
}

ResultFolder::~ResultFolder() {
  lock_.reset();  // NFS cannot remove the folder of an open file.
  std::error_code ignored;
  fs::remove_all(holder_, ignored);
  remove_on_signal("");
}

void ResultFolder::add(const std::string& name, const std::string& text) const {
  File file = File::for_writing(staging_ / name);
  file.write(0, std::as_bytes(std::span(text)));
  file.close();
}

void ResultFolder::require_replaceable() const {
  if (fs::is_symlink(target_))
    refuse("--out {} is a link to nothing; make that folder, or name another", shown_);
  if (!fs::exists(target_)) return;
  if (!fs::is_directory(target_)) refuse("--out {} is a file; name a folder", shown_);
  if (fs::equivalent(target_, ".") || is_mount_point(target_)) {
    refuse("--out {} is the working folder or a mount point; name a new folder inside it", shown_);
  }
  if (!may_rename(target_))
    refuse("--out {} is another user's, in a sticky folder; name a new folder inside it", shown_);
  if (access(target_.c_str(), R_OK | W_OK | X_OK) != 0) {
    refuse("cannot use --out {}: {}; choose another folder", shown_, system_message());
  }
  if (fs::is_empty(target_)) return;
  const fs::path report = target_ / kReportName;
  auto ours = fs::is_regular_file(report) ? files_in_report(report) : std::vector<std::string>();
  if (!ours.empty()) ours.emplace_back(kReportName);
  for (const auto& entry : fs::directory_iterator(target_)) {
    const std::string name = entry.path().filename();
    if (!fs::is_regular_file(entry.symlink_status()) ||
        std::find(ours.begin(), ours.end(), name) == ours.end()) {
      refuse("--out {} holds {}, which shardrun did not write; choose another folder", shown_,
             name);
    }
  }
  if (!overwrite_) refuse("--out {} holds an earlier run; add --overwrite to replace it", shown_);
}

std::vector<std::string> ResultFolder::files() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(staging_))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

void ResultFolder::commit(const Report& report) {
  add(kReportName, report.to_json(files()));
  for (const std::string& name : files()) sync_to_disk(staging_ / name);
  sync_to_disk(staging_);
  try {
    require_replaceable();
    replace_target();
  } catch (const std::exception& error) {
    if (holder_.empty()) throw;
    // That the target cannot be replaced is no reason to lose the work.
    const fs::path kept = holder_.parent_path() /
                          fmt::format("{}-{}", target_.filename().string(),
                                      holder_.string().substr(holder_.string().rfind('-') + 1));
    fs::rename(staging_, kept);
    fail("{}. This run's results are in {}", error.what(), kept.string());
  }
  for (fs::path folder = target_; folder != holder_.parent_path();)
    sync_to_disk(folder = folder.parent_path());
}

void ResultFolder::replace_target() {
  fs::create_directories(target_.parent_path());
  if (!fs::exists(target_)) return fs::rename(staging_, target_);
  if (renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0)
    return;

  // NFS and Lustre cannot exchange. Between the two steps the holder has the only good copy.
  remove_on_signal("");
  const fs::path earlier = holder_ / kEarlierName;
  fs::rename(target_, earlier);
  std::error_code error;
  fs::rename(staging_, target_, error);
  if (error) {
    holder_.clear();
    fail("cannot move the results to {}: {}; they are in {}, and the earlier ones in {}", shown_,
         error.message(), staging_.string(), earlier.string());
  }
}

}  // namespace shardrun::cli
