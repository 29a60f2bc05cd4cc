#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shardrun/check.hpp"
#include "shardrun/context.hpp"
#include "shardrun/options.hpp"

namespace shardrun {

/// The outputs that have a row for each row of the `inputs`. They are sharded like the first of
/// those that is.
struct RowOutputs {
  std::vector<Array> inputs;
  /// For each such output, the axis that counts the rows.
  std::map<std::string, std::size_t> axes;
};

/// One computation on one set of inputs. Its constructor plans: it checks the shapes and options.
class Job {
 public:
  virtual ~Job() = default;
  /// Builds the state that depends on the gallery or the model alone.
  virtual void prepare() {}
  /// One whole computation with its merge. Nothing carries over from one call to the next.
  virtual void run() = 0;

  /// For a prepared job: takes the options of one call, which are those marked `per_call`.
  virtual void take(const Arguments& /*arguments*/) { fail("this job cannot be prepared"); }
  /// After that call, however it ended: nothing may read its arrays any more.
  virtual void release() noexcept {}
  /// One such call, with its outputs on the root.
  using Call = std::function<MemoryOutputs(const Arguments&)>;
  /// In place of `run`, if an option that `takes_requests` is "-": answers the console's requests.
  virtual void serve(const Call& /*call*/) { fail("this job takes no requests"); }

  [[nodiscard]] virtual RowOutputs row_outputs() const { return {}; }

  /// On the root, after the last run: checks a sample of the outputs by plain arithmetic, in a few
  /// milliseconds. Every CUDA run does this, and so does `doctor`.
  virtual void check_outputs(const Outputs& /*outputs*/, Sample& /*sample*/) const {}
  /// The same, as a collective, for outputs in which no one block shows: it has the backend work
  /// out a block of the shard again, and checks that.
  virtual void check_shard(Sample& /*sample*/) {}

  /// On the root, after a run: how far an output may be from that of a run on other ranks.
  [[nodiscard]] virtual double tolerance() const { return 0; }

  /// The name of the table that `present` fills; empty if the outputs read best as plain arrays.
  [[nodiscard]] virtual std::string table_name() const { return {}; }
  /// Whether that table says more than the outputs do, and so is stored in every format.
  [[nodiscard]] virtual bool table_is_needed() const { return false; }
  virtual void present(const Outputs& /*outputs*/, Table& /*table*/) const {}
};

struct OutputSpec {
  std::string name;
  std::string help;
};

struct JobSpec {
  std::string name;
  std::string summary;
  /// Command lines for help.
  std::vector<std::string> examples;
  std::vector<Option> options;
  std::function<std::unique_ptr<Job>(Context&, const Arguments&)> plan{};
  /// False for a job that has no GPU path, which spares it opening one.
  bool uses_gpu = true;
  /// For a generator: the options that run its job on the outputs. "@name" stands for an output's
  /// file.
  std::vector<std::string> follow_up{};
  /// Raise it when the job's results or state change, so that older checkpoints are refused.
  int version = 1;
  /// For help, and for the results in Python.
  std::vector<OutputSpec> outputs{};
};

/// A job and the generator of its sample inputs.
struct JobEntry {
  JobSpec job;
  /// It may be left empty.
  JobSpec generator{};
};

const std::vector<JobEntry>& builtin_jobs();
/// Refuses an unknown name.
const JobEntry& find_job(const std::string& name,
                         const std::vector<JobEntry>& jobs = builtin_jobs());

}  // namespace shardrun
