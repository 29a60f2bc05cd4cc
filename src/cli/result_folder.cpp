#include "cli/result_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/signals.hpp"
#include "io/file.hpp"
#include "io/tables.hpp"
#include "runtime/report.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReportName = "report.json";

constexpr const char* kLockName = "lock";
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

/// Removes what runs for the same target left when they were killed. A live run holds its lock.
void remove_abandoned(const fs::path& parent, const std::string& prefix) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    const fs::path& holder = entry.path();
    if (!holder.filename().string().starts_with(prefix) || !fs::exists(holder / "new", ignored) ||
        fs::exists(holder / kEarlierName, ignored))
      continue;
    const int lock = open((holder / kLockName).c_str(), O_WRONLY | O_CLOEXEC);
    const bool is_free = flock(lock, LOCK_EX | LOCK_NB) == 0;
    close(lock);
    if (is_free) fs::remove_all(holder, ignored);
  }
}

dev_t device_of(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status.st_dev;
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
  is_shared_ = team.min(scratch_.empty() ? 0 : 1) > 0;
}

void ResultFolder::create(const std::vector<std::string>& inputs) {
  if (!target_.empty()) {
    for (const std::string& input : inputs) {
      if (fs::exists(input) && lies_within(input, target_))
        refuse("--out {} holds the input {}; choose another folder", shown_, input);
    }
    require_replaceable();
  }
  const fs::path parent =
      target_.empty() ? fs::temp_directory_path() : nearest_existing(target_.parent_path());
  const std::string prefix =
      fmt::format(".shardrun-partial-{:x}-", std::hash<std::string>()(target_));
  if (!target_.empty()) remove_abandoned(parent, prefix);
  std::string holder = parent / (prefix + "XXXXXX");
  if (mkdtemp(holder.data()) == nullptr) {
    refuse("cannot write in {}: {}; choose another folder with {}", parent.string(),
           system_message(), target_.empty() ? "TMPDIR" : "--out");
  }
  holder_ = holder;
  remove_on_signal(holder_);
  lock_.emplace(File::for_writing(holder_ / kLockName));
  flock(lock_->descriptor(), LOCK_EX);
  staging_ = holder_ / "new";
  fs::create_directory(staging_);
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
  if (fs::equivalent(target_, ".") || device_of(target_) != device_of(target_.parent_path())) {
    refuse("--out {} is the working folder or a mount point; name a new folder inside it", shown_);
  }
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

void ResultFolder::commit(const Report& report, bool syncs) {
  add(kReportName, report.to_json(files()));
  for (const std::string& name : syncs ? files() : std::vector<std::string>())
    sync_to_disk(staging_ / name);
  if (syncs) sync_to_disk(staging_);
  try {
    require_replaceable();
  } catch (const Error& error) {
    // The target has changed during the run, which is no reason to lose the work.
    const fs::path kept = holder_.parent_path() /
                          fmt::format("{}-{}", target_.filename().string(),
                                      holder_.string().substr(holder_.string().rfind('-') + 1));
    fs::rename(staging_, kept);
    fail("{}. This run's results are in {}", error.what(), kept.string());
  }
  replace_target();
  if (syncs) sync_to_disk(target_.parent_path());
}

void ResultFolder::replace_target() {
  fs::create_directories(target_.parent_path());
  if (!fs::exists(target_)) return fs::rename(staging_, target_);
  fs::permissions(staging_, fs::status(target_).permissions());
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
