#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/file.hpp"
#include "shardrun/run.hpp"

namespace shardrun::cli {

/// Whether `path` is `folder` or inside it.
bool lies_within(const std::string& path, const std::string& folder);

void write_csv(const std::filesystem::path& path, const std::function<void(Table&)>& fill);

/// A hidden folder that takes a run's files, and becomes the output folder in one step.
/// Unless it is committed, it is removed.
class ResultFolder {
 public:
  /// Collective. It refuses a `target` that cannot be used, or that holds one of `inputs`.
  /// With no target, the folder is temporary.
  ResultFolder(Team& team, const std::string& target, bool overwrite,
               const std::vector<std::string>& inputs);
  ~ResultFolder();
  ResultFolder(const ResultFolder&) = delete;
  ResultFolder& operator=(const ResultFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& staging() const { return staging_; }
  /// Whether every rank may write in it.
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  /// For files that are not results; empty on a rank that cannot see it.
  [[nodiscard]] const std::string& scratch() const { return scratch_; }

  // For the root.
  void add(const std::string& name, const std::string& text) const;
  /// Adds report.json first, and waits until all is on the disk. The other ranks must have synced.
  void commit(const Report& report);

 private:
  ResultFolder(const std::string& target, bool overwrite);
  void create(const std::vector<std::string>& inputs);
  void require_replaceable() const;
  void replace_target();
  /// The names of the files staged so far, sorted.
  [[nodiscard]] std::vector<std::string> files() const;

  std::string shown_;
  std::filesystem::path target_;
  bool overwrite_;
  /// On the root: private to the user, it holds the staging folder, and briefly the one being
  /// replaced.
  std::filesystem::path holder_;
  std::optional<File> lock_;
  std::filesystem::path staging_;
  std::string scratch_;
  bool is_shared_ = false;
};

}  // namespace shardrun::cli
