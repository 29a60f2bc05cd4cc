#include "shardrun/run.hpp"

#include <omp.h>
#include <sys/resource.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/call_outputs.hpp"
#include "runtime/checkpoint.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/host.hpp"
#include "runtime/inputs.hpp"
#include "runtime/recheck.hpp"
#include "runtime/report.hpp"
#include "runtime/scope_exit.hpp"
#include "runtime/session.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun {
namespace {

/// Linux keeps no peak of anonymous memory apart from mapped files, so it is sampled.
class PeakMemory {
 public:
  Index sample() {
    const Index now = anonymous_memory();
    const std::scoped_lock lock(mutex_);
    return peak_ = std::max(peak_, now);
  }

 private:
  void watch(const std::stop_token& stop) {
    std::mutex sleep_mutex;
    std::unique_lock lock(sleep_mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(100),
                             [&] { return stop.stop_requested(); })) {
      sample();
    }
  }

  std::mutex mutex_;
  Index peak_ = 0;
  std::jthread watcher_{[this](const std::stop_token& stop) { watch(stop); }};
};

Seconds slowest(const std::vector<RankReport>& ranks) {
  Seconds most = ranks.front().seconds;
  for (const RankReport& rank : ranks) {
    for (const auto phase :
         {&Seconds::load, &Seconds::prepare, &Seconds::check, &Seconds::write, &Seconds::total}) {
      most.*phase = std::max(most.*phase, rank.seconds.*phase);
    }
    for (std::size_t run = 0; run < most.runs.size(); ++run) {
      most.runs[run] = std::max(most.runs[run], rank.seconds.runs[run]);
      most.computing[run] = std::max(most.computing[run], rank.seconds.computing[run]);
    }
  }
  return most;
}

/// OpenMP ends the process if it cannot make its threads, as where their stacks pass `ulimit -v`.
void require_threads(int count) {
  rlimit limit{};
  if (count <= 1 || getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  try {
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread([] {});
  } catch (const std::system_error& error) {
    refuse("cannot start {} threads: {}; lower --threads, or raise `ulimit -v`", count,
           error.code().message());
  }
}

bool takes_requests(const JobSpec& spec, const Arguments& arguments) {
  return std::ranges::any_of(spec.options, [&](const Option& option) {
    return option.takes_requests && arguments.holds<std::string>(option.name);
  });
}

/// Collective: the job's requests are calls of a prepared job, whose outputs only the root needs.
void serve(Job& job, const SessionState& session, Context& context, Console& console) {
  std::uint64_t calls = 0;
  job.serve([&](const Arguments& arguments) {
    MemoryOutputs outputs;
    const ScopeExit releaser([&] { job.release(); });
    context.begin_run(outputs, console, context.resources().memory);
    job.take(arguments);
    job.run();
    recheck(job, *session.team, outputs, session.checks_for(context, calls++), 0);
    return outputs;
  });
}

/// So that a report does not keep the inputs alive.
void drop_sources(Arguments& arguments) {
  Arguments::for_each_array(arguments, [](const std::string& /*option*/, Array& array) {
    const Provenance& provenance = array.provenance();
    Array bare(array.name(), array.dtype(), array.shape(), nullptr);
    array = provenance.files.empty()
                ? std::move(bare)
                : bare.with({.notes = provenance.notes, .files = provenance.files});
  });
}

/// One run from its start, which may be before there is a session.
class Run {
 public:
  /// With `call`, it is one of many calls: it has no checkpoint, and does not watch the memory.
  explicit Run(CallOutputs* call = nullptr) : call_(call) {
    if (call == nullptr) peak_.emplace();
  }

  void resolve(const JobSpec& spec, const Arguments& arguments, int threads) {
    require_threads(threads);
    report.arguments = arguments.resolve(spec.options, threads);
  }

  /// Collective, within `SessionState::together`.
  void compute(SessionState& session, const JobSpec& spec, Outputs& outputs, Console* console,
               const Session::Finish& finish) {
    Team& team = *session.team;
    const Settings& settings = session.settings;
    const Placement& placement = session.placement;
    Console silent;
    Console& user = console != nullptr ? *console : silent;
    report.arguments = session.staged(std::move(report.arguments), spec);
    require_same_on_all_ranks(team, spec.options, report.arguments, spec.name, call_ != nullptr);
    const bool serves = takes_requests(spec, report.arguments);
    if (serves && call_ != nullptr) refuse("only the command reads standard input; give an array");
    Resources resources = session.resources_for(spec);
    resources.is_prepared = serves;
    resources.has_checkpoint = resources.has_checkpoint && call_ == nullptr;
    Context context(team, resources, outputs, user);
    if (!resources.has_checkpoint) context.set_interruption(session.cancellation());
    const auto job = spec.plan(context, report.arguments);
    if (call_ != nullptr) call_->lay_out(*job);
    std::optional<Checkpoint> checkpoint;
    if (resources.has_checkpoint) {
      if (settings.repeat > 1) refuse("--repeat is for timing; leave out --checkpoint");
      // Until the run starts there is nothing new to save, so a stop waits for it only briefly.
      context.set_interruption([&] {
        if (settings.stop != nullptr && *settings.stop && whole_.seconds() > 1)
          throw_stopped(settings.checkpoint);
      });
      if (team.is_root() && has_checkpoint(settings.checkpoint))
        user.note(
            fmt::format("resuming from {}, once the inputs are checked", settings.checkpoint));
      checkpoint.emplace(context, settings, fingerprint(context, spec, report.arguments));
      context.set_checkpoint(&*checkpoint);
      report.resumed = checkpoint->was_resumed();
    }
    Seconds seconds;
    seconds.load = whole_.seconds();

    double merging = 0;
    const auto time = [&](const std::function<void()>& phase) {
      team.barrier();
      const double written = context.write_seconds();
      const double merged = team.merge_seconds();
      const Stopwatch watch;
      phase();
      merging = team.merge_seconds() - merged;
      const double taken = watch.seconds() - (context.write_seconds() - written);
      if (peak_) peak_->sample();
      return taken;
    };
    const bool computes = !checkpoint || !checkpoint->was_finished();
    seconds.prepare = time([&] {
      if (computes) job->prepare();
    });
    context.set_interruption(checkpoint ? nullptr : session.cancellation());
    for (Index run = 0; run < settings.repeat; ++run) {
      if (run > 0) context.begin_run(outputs, user, context.resources().memory);
      seconds.runs.push_back(time([&] {
        if (computes) serves ? serve(*job, session, context, user) : job->run();
      }));
      seconds.computing.push_back(std::max(seconds.runs.back() - merging, 0.0));
    }
    if (serves) context.begin_run(outputs, user, resources.memory);
    if (call_ != nullptr) call_->complete();
    require_unchanged(report.arguments);
    context.begin_stage("", 0);
    const bool on_gpu = context.resources().gpu != nullptr &&
                        (!computes || team.max(context.uses_gpu() ? 1 : 0) > 0);
    const Index checks =
        on_gpu ? session.checks_for(context, call_ != nullptr ? session.calls[spec.name] : 0)
               : settings.checks;
    if (computes && !serves && checks > 0) {
      seconds.check =
          time([&] { report.checks = recheck(*job, team, outputs, checks, whole_.seconds()); });
    }
    if (settings.finds_tolerance && team.is_root()) report.tolerance = job->tolerance();
    const auto finish_on_root = [&] {
      if (finish && team.is_root()) finish(*job, context);
    };
    seconds.write = context.write_seconds() + time([&] {
                      checkpoint ? checkpoint->while_finishing(finish_on_root) : finish_on_root();
                    });
    seconds.total = whole_.seconds();

    report.job = spec.name;
    report.backend = on_gpu ? "cuda" : "cpu";
    const bool left_gpu = placement.gpu && !on_gpu;
    report.backend_reason = left_gpu ? kHostJobReason : placement.backend_reason;
    report.merge = left_gpu && team.size() > 1 ? "mpi" : placement.merge;
    report.memory = context.resources().memory;
    report.ranks = exchange_reports(
        team, {placement.host, on_gpu ? placement.device : "cpu", placement.resources.threads,
               peak_ ? peak_->sample() : 0, on_gpu ? placement.gpu->peak_bytes() : 0, seconds,
               context.report(), on_gpu ? placement.shares_gpu : placement.lacks_cores});
    report.seconds = slowest(report.ranks);
  }

  Report report;

 private:
  Stopwatch whole_;
  CallOutputs* call_;
  std::optional<PeakMemory> peak_;
};

}  // namespace

const char* version() {
  return SHARDRUN_VERSION;
}

ReportedCall Session::call(const JobSpec& spec, const Arguments& arguments,
                           Console* console) const {
  CallOutputs outputs(*state_);
  Run run(&outputs);
  CallResults results;
  state_->alone([&] {
    state_->call([&] {
      run.resolve(spec, arguments, state_->placement.resources.threads);
      run.compute(*state_, spec, outputs, console, {});
      results = outputs.deliver(arguments);
    });
    ++state_->calls[spec.name];
  });
  drop_sources(run.report.arguments);
  return {std::move(results), std::move(run.report)};
}

Report Session::run(const JobSpec& spec, const Arguments& arguments, Outputs& outputs,
                    Console* console, const Finish& finish) const {
  Run run;
  state_->call([&] {
    run.resolve(spec, arguments, state_->placement.resources.threads);
    run.compute(*state_, spec, outputs, console, finish);
  });
  return std::move(run.report);
}

Report run_job(const JobSpec& spec, const Arguments& arguments, const Settings& settings,
               Team& team, Outputs& outputs, Console* console, const Session::Finish& finish) {
  Run run;
  // Before the GPUs are opened, which takes seconds, so that a mistake is refused at once.
  team.together([&] {
    run.resolve(
        spec, arguments,
        settings.threads > 0 ? settings.threads : std::max(omp_get_num_procs() / team.size(), 1));
  });
  SessionState session(borrowed(team), settings, spec.uses_gpu);
  session.together([&] { run.compute(session, spec, outputs, console, finish); });
  return std::move(run.report);
}

}  // namespace shardrun
