#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "runtime/placement.hpp"
#include "runtime/shard_server.hpp"

namespace shardrun {

class SessionState {
 public:
  /// Collective. Without `may_use_gpu` it opens none.
  SessionState(std::shared_ptr<Team> ranks, Settings given, bool may_use_gpu);

  /// What a rank has come to do, which tells ranks that are out of step.
  enum class Step : std::uint8_t { Any, Join, Job };

  /// `Team::together`, in this thread's turn and with the session's GPU as the current one.
  void together(const std::function<void()>& work, Step step = Step::Job);
  /// The same, but the rank that failed throws its own exception.
  void call(const std::function<void()>& work, Step step = Step::Job);
  /// The turn and the GPU alone, for freeing memory. It is not collective.
  void alone(const std::function<void()>& work);

  /// What the prepared jobs have left.
  [[nodiscard]] Resources resources_for(const JobSpec& spec) const;
  /// For `Context::set_interruption`: it throws once a stop is asked for.
  [[nodiscard]] std::function<void()> cancellation() const;

  /// With its arrays where the job will read them.
  [[nodiscard]] Arguments staged(Arguments resolved, const JobSpec& spec) const;
  /// How many samples of a job's call to check on the host, if it follows so many `earlier` ones.
  [[nodiscard]] Index checks_for(const Context& context, std::uint64_t earlier) const;

  std::shared_ptr<Team> team;
  Settings settings;
  Placement placement;
  /// Of the cap, by all prepared jobs. Equal on all ranks.
  Index kept_bytes = 0;
  Index prepared_count = 0;
  /// By job, the calls of `Session::call` that have ended well.
  std::map<std::string, std::uint64_t> calls;
  /// From the first sharded array on.
  std::shared_ptr<ShardServer> server;

 private:
  /// Recursive, since a callback may let go of a prepared job.
  std::recursive_mutex turn_;
  int depth_ = 0;
};

inline std::shared_ptr<Team> borrowed(Team& team) {
  return {&team, [](Team* /*team*/) {}};
}

}  // namespace shardrun
