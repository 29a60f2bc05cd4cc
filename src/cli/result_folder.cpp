#include "cli/result_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/signals.hpp"
#include "io/file.hpp"
#include "runtime/report.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cli {
namespace {

namespace fs = std::filesystem;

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

dev_t device_of(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status.st_dev;
}

}  // namespace

bool lies_within(const std::string& path, const std::string& folder) {
  return (resolved(path) / "").string().starts_with((resolved(folder) / "").string());
}

ResultFolder::ResultFolder(const std::string& target, bool overwrite,
                           const std::vector<std::string>& inputs)
    : shown_(target),
      target_(target.empty() ? fs::path() : resolved(target)),
      overwrite_(overwrite) {
  if (!target.empty()) {
    for (const std::string& input : inputs) {
      if (fs::exists(input) && lies_within(input, target)) {
        refuse("--out {} holds the input {}; choose another folder", target, input);
      }
    }
    require_replaceable();
  }
  const fs::path parent =
      target.empty() ? fs::temp_directory_path() : nearest_existing(target_.parent_path());
  std::string holder = parent / ".shardrun-partial-XXXXXX";
  if (mkdtemp(holder.data()) == nullptr) {
    refuse("cannot write in {}: {}; choose another folder with {}", parent.string(),
           system_message(), target.empty() ? "TMPDIR" : "--out");
  }
  holder_ = holder;
  remove_on_signal(holder_);
  staging_ = holder_ / "new";
  fs::create_directory(staging_);
}

ResultFolder::~ResultFolder() {
  std::error_code ignored;
  fs::remove_all(holder_, ignored);
}

void ResultFolder::require_replaceable() const {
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

void ResultFolder::commit() {
  require_replaceable();  // It may have changed during the run.
  fs::create_directories(target_.parent_path());
  if (!fs::exists(target_)) return fs::rename(staging_, target_);
  fs::permissions(staging_, fs::status(target_).permissions());
  if (renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0)
    return;

  // NFS and Lustre cannot exchange. Between the two steps the holder has the only good copy.
  remove_on_signal("");
  const fs::path earlier = holder_ / "earlier";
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
