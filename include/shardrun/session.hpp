// What lasts from one call to the next: the ranks and their resources, and prepared jobs.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>

#include "shardrun/console.hpp"
#include "shardrun/error.hpp"
#include "shardrun/outputs.hpp"
#include "shardrun/report.hpp"
#include "shardrun/settings.hpp"
#include "shardrun/team.hpp"

namespace shardrun {

class Context;
class Job;
struct JobSpec;
class SessionState;

const char* version();

/// The outputs of a call. They own their memory, which is a GPU's if an input's is. They are whole
/// on every rank, except that those with a row for each row of a sharded input have its own rows.
struct CallResults {
  NamedArrays arrays;

  /// An empty array if there is none of that name.
  [[nodiscard]] Array read(const std::string& name) const;
};

struct ReportedCall {
  CallResults results;
  Report report;
};

/// The ranks, with their threads, memory, GPUs and NCCL, opened once. Copies share one session,
/// which ends with the last of them and of its prepared jobs.
///
/// Making it, calling it and ending it are collective. Calls from several threads take turns. If a
/// call fails on any rank, that rank throws its own exception, the others throw an Error with the
/// same message, and the session stays usable.
class Session {
 public:
  using Finish = std::function<void(const Job&, Context&)>;

  /// This process alone, without MPI.
  explicit Session(const Settings& settings = {});
  /// The team must outlive the session.
  explicit Session(Team& team, const Settings& settings = {});
  explicit Session(std::shared_ptr<Team> team, const Settings& settings = {});
  /// On an MPI_Comm.
  template <class Communicator>
    requires std::is_scalar_v<Communicator>
  explicit Session(Communicator communicator, const Settings& settings = {})
      : Session(std::make_shared<Team>(communicator), settings) {}

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// Cpu or Cuda.
  [[nodiscard]] Backend backend() const;

  /// Collective: one array of all ranks' `own_rows`, in the order of the ranks. Any split will do,
  /// and no result depends on it. Only calls in this session can read the other ranks' rows.
  [[nodiscard]] Array join(const Array& own_rows) const;

  /// Collective: runs `work` as if it were a call. A rank that cannot make a call may throw from
  /// here instead, and the call then fails on the others.
  void together(const std::function<void()>& work) const;

  /// Collective: runs a job once, with no checkpoint.
  [[nodiscard]] ReportedCall call(const JobSpec& spec, const Arguments& arguments,
                                  Console* console = nullptr) const;

  /// The same into `outputs`, and with the settings' checkpoint. Every rank gets the report.
  /// `finish` runs on the root while the job is alive, and counts as writing. It can be stopped
  /// where it calls `Context::poll`.
  Report run(const JobSpec& spec, const Arguments& arguments, Outputs& outputs,
             Console* console = nullptr, const Finish& finish = {}) const;

 private:
  friend class PreparedJob;
  std::shared_ptr<SessionState> state_;
};

/// A job that prepares once and is then called many times, with the options that are marked
/// `per_call`. It keeps the arrays that it is made from, which must not change. Its calls use no
/// checkpoint. `search::Index` and its like are typed forms of it.
class PreparedJob {
 public:
  PreparedJob(const Session& session, const JobSpec& spec, const Arguments& arguments,
              Console* console = nullptr);

  /// Collective.
  [[nodiscard]] CallResults call(const Arguments& arguments, Console* console = nullptr) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace shardrun
