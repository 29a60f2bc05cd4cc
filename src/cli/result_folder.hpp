#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shardrun::cli {

inline constexpr const char* kReportName = "report.json";

/// Whether `path` is `folder` or inside it.
bool lies_within(const std::string& path, const std::string& folder);

/// A hidden folder that takes a run's files, and becomes the output folder in one step.
/// Unless it is committed, it is removed.
class ResultFolder {
 public:
  /// Refuses a `target` that cannot be used, or that holds one of `inputs`.
  /// With no target, the folder is temporary.
  ResultFolder(const std::string& target, bool overwrite, const std::vector<std::string>& inputs);
  ~ResultFolder();
  ResultFolder(const ResultFolder&) = delete;
  ResultFolder& operator=(const ResultFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& staging() const { return staging_; }
  /// The names of the files staged so far, sorted.
  [[nodiscard]] std::vector<std::string> files() const;
  void commit();

 private:
  void require_replaceable() const;

  std::string shown_;
  std::filesystem::path target_;
  bool overwrite_;
  /// Private to the user. It holds the staging folder, and briefly the one being replaced.
  std::filesystem::path holder_;
  std::filesystem::path staging_;
};

}  // namespace shardrun::cli
