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

namespace shardrun {

class Context;
class Job;
struct JobSpec;
class SessionState;
class Team;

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
  /// On an MPI_Comm. Include <shardrun/team.hpp> for this one.
  template <class Communicator, class Ranks = Team>
    requires std::is_scalar_v<Communicator>
  explicit Session(Communicator communicator, const Settings& settings = {})
      : Session(std::make_shared<Ranks>(communicator), settings) {}

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// Cpu or Cuda.
  [[nodiscard]] Backend backend() const;

  /// Runs a job once, and returns its report on every rank. `finish` runs on the root while the job
  /// is alive, and counts as writing. It can be stopped where it calls `Context::poll`.
  Report run(const JobSpec& spec, const Arguments& arguments, Outputs& outputs,
             Console* console = nullptr, const Finish& finish = {}) const;

 private:
  friend class PreparedJob;
  Session(std::shared_ptr<Team> team, const Settings& settings);

  std::shared_ptr<SessionState> state_;
};

/// A job that prepares once and is then called many times, with the options that are marked
/// `per_call`. It keeps the arrays that it is made from, which must not change. Its calls use no
/// checkpoint. `search::Index` and its like are typed forms of it.
class PreparedJob {
 public:
  PreparedJob(const Session& session, const JobSpec& spec, const Arguments& arguments);

  /// Collective: the outputs, whole on every rank.
  [[nodiscard]] MemoryOutputs call(const Arguments& arguments) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace shardrun
