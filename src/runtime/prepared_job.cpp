#include <algorithm>

#include "runtime/call_outputs.hpp"
#include "runtime/inputs.hpp"
#include "runtime/recheck.hpp"
#include "runtime/scope_exit.hpp"
#include "runtime/sharded.hpp"

namespace shardrun {

class PreparedJob::State {
 public:
  State(std::shared_ptr<SessionState> session, JobSpec spec)
      : session_(std::move(session)), spec_(std::move(spec)), call_spec_(spec_) {
    std::erase_if(spec_.options, [](const Option& option) { return option.is_per_call; });
    std::erase_if(call_spec_.options, [](const Option& option) { return !option.is_per_call; });
  }

  ~State() {
    session_->alone([&] {
      try {
        if (session_->placement.gpu) session_->placement.gpu->enter();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a broken GPU has nothing to free
      }
      job_.reset();
      session_->kept_bytes -= kept_bytes_;
    });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void prepare(const Arguments& given, Console* console) {
    if (call_spec_.options.empty())
      refuse("{} has nothing to prepare; use Session::call", spec_.name);
    session_->call([&] {
      Resources resources = session_->resources_for(spec_);
      resources.has_checkpoint = false;
      resources.is_prepared = true;
      // An index would take all the memory, and leave nothing for the session's other calls.
      resources.set_memory(resources.memory - std::min(resources.memory / 4, 256 * kMiB));
      label_ = fmt::format("{} (prepared job {})", spec_.name, ++session_->prepared_count);
      Team& team = *session_->team;
      context_.emplace(team, resources, no_outputs_, console != nullptr ? *console : silent_);
      context_->set_interruption(session_->cancellation());
      for (const Array& array : arrays_in(given)) keepers_.push_back(keep_fetched_rows(array));
      job_ = spec_.plan(*context_, resolved(given, spec_));
      job_->prepare();
      count_kept_bytes();
    });
  }

  CallResults call(const Arguments& given, Console* console) {
    CallResults results;
    CallOutputs outputs(*session_);
    const auto work = [&] {
      const ScopeExit releaser([&] { job_->release(); });
      if (const auto cancel = session_->cancellation()) cancel();
      context_->begin_run(outputs, console != nullptr ? *console : silent_,
                          session_->resources_for(spec_).memory + kept_bytes_);
      job_->take(resolved(given, call_spec_));
      outputs.lay_out(*job_);
      job_->run();
      if (context_->preparations() != preparations_) count_kept_bytes();
      outputs.complete();
      recheck(*job_, *session_->team, outputs, session_->checks_for(*context_, calls_), 0);
      results = outputs.deliver(given);
    };
    session_->alone([&] {
      session_->call(work);
      ++calls_;  // Only now do all ranks agree that there was such a call.
    });
    return results;
  }

 private:
  void count_kept_bytes() {
    const auto most =
        static_cast<Index>(session_->team->max(static_cast<double>(context_->kept_bytes())));
    session_->kept_bytes += most - std::exchange(kept_bytes_, most);
    preparations_ = context_->preparations();
  }

  Arguments resolved(const Arguments& given, const JobSpec& spec) {
    Arguments arguments =
        session_->staged(given.resolve(spec.options, context_->resources().threads), spec);
    require_same_on_all_ranks(*session_->team, spec.options, arguments, label_, true);
    return arguments;
  }

  std::shared_ptr<SessionState> session_;
  /// The job's spec in two parts: with the options for preparing, and with those of a call.
  JobSpec spec_;
  JobSpec call_spec_;
  std::vector<std::shared_ptr<const void>> keepers_;
  /// Tells it from the session's other jobs.
  std::string label_;
  MemoryOutputs no_outputs_;
  Console silent_;
  std::optional<Context> context_;
  std::unique_ptr<Job> job_;
  Index kept_bytes_ = 0;
  Index preparations_ = 0;
  std::uint64_t calls_ = 0;
};

PreparedJob::PreparedJob(const Session& session, const JobSpec& spec, const Arguments& arguments,
                         Console* console)
    : state_(std::make_shared<State>(session.state_, spec)) {
  state_->prepare(arguments, console);
}

CallResults PreparedJob::call(const Arguments& arguments, Console* console) const {
  return state_->call(arguments, console);
}

}  // namespace shardrun
