#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "io/records.hpp"
#include "runtime/stopwatch.hpp"
#include "shardrun/run.hpp"

namespace shardrun {

/// A folder with one manifest, replaced in one step, and logs of all that the job has written.
/// Logs only grow, and the manifest says how much of each counts, so a kill at any moment leaves
/// the last checkpoint whole.
class Checkpoint {
 public:
  /// Collective. On the root it checks what the folder holds against `fingerprint`, and restores
  /// the outputs. Every rank gets the state.
  Checkpoint(Context& context, const Settings& settings, std::string fingerprint);

  [[nodiscard]] bool was_resumed() const { return was_resumed_; }

  /// Whether an earlier run did all the computing, so that the outputs are already whole.
  [[nodiscard]] bool was_finished() const { return was_finished_; }

  void declare(const std::string& name, DType dtype, const Shape& shape);
  void log(const Record& record);
  /// On the root, the data of the earlier runs' records with this name.
  [[nodiscard]] std::vector<std::span<const std::byte>> logged(const std::string& name) const;

  /// Collective: saves if that is due, and throws Status::Stopped if a stop was asked for.
  void pause();
  /// Collective, after the computing: runs `work` on the root. If a stop is asked for meanwhile, it
  /// saves the run as finished and throws Status::Stopped.
  void while_finishing(const std::function<void()>& work);

  static constexpr const char* kOutputPrefix = "output ";

 private:
  struct Log {
    std::string name;
    Index length;
  };

  [[nodiscard]] std::string path(const std::string& name) const {
    return settings_.checkpoint + "/" + name;
  }
  void lock_folder();
  void require_shared();
  std::vector<Record> read(const std::string& name, std::optional<Index> length);
  void restore();
  void share_state();
  void require_same_run(std::string_view saved) const;
  void save();

  Context& context_;
  const Settings& settings_;
  std::string fingerprint_;
  bool was_resumed_ = false;
  bool was_finished_ = false;
  /// Counts the runs that have used the folder, so that each has logs of its own.
  Index attempt_ = 0;
  std::optional<File> lock_;
  std::deque<Mapping> mappings_;
  std::vector<Log> earlier_logs_;
  std::vector<Record> earlier_records_;
  std::optional<RecordWriter> log_;
  Stopwatch since_save_;
};

bool has_checkpoint(const std::string& folder);
[[noreturn]] void throw_stopped(const std::string& folder);

}  // namespace shardrun
