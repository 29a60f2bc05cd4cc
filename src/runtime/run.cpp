#include "shardrun/run.hpp"

#include <omp.h>
#include <sys/resource.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/checkpoint.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/host.hpp"
#include "runtime/inputs.hpp"
#include "runtime/recheck.hpp"
#include "runtime/report.hpp"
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

/// One run from its start, which may be before there is a session.
class Run {
 public:
  /// Collective, within `Team::together`.
  void resolve(const JobSpec& spec, const Arguments& arguments, Team& team, int threads) {
    require_threads(threads);
    report.arguments = arguments.resolve(spec.options, threads);
    require_same_on_all_ranks(team, spec.options, report.arguments, spec.name);
  }

  /// The same.
  void compute(SessionState& session, const JobSpec& spec, Outputs& outputs, Console* console,
               const Session::Finish& finish) {
    Team& team = *session.team;
    const Settings& settings = session.settings;
    const Placement& placement = session.placement;
    Console silent;
    Console& user = console != nullptr ? *console : silent;
    Context context(team, session.resources_for(spec), outputs, user);
    if (settings.checkpoint.empty()) context.set_interruption(session.cancellation());
    const auto job = spec.plan(context, report.arguments);
    std::optional<Checkpoint> checkpoint;
    if (!settings.checkpoint.empty()) {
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
      peak_.sample();
      return taken;
    };
    const bool computes = !checkpoint || !checkpoint->was_finished();
    seconds.prepare = time([&] {
      if (computes) job->prepare();
    });
    context.set_interruption(checkpoint ? nullptr : session.cancellation());
    for (Index run = 0; run < settings.repeat; ++run) {
      if (run > 0) context.begin_run(outputs, context.resources().memory);
      seconds.runs.push_back(time([&] {
        if (computes) job->run();
      }));
      seconds.computing.push_back(std::max(seconds.runs.back() - merging, 0.0));
    }
    require_unchanged(report.arguments);
    context.begin_stage("", 0);
    const bool on_gpu = context.resources().gpu != nullptr &&
                        (!computes || team.max(context.uses_gpu() ? 1 : 0) > 0);
    if (computes && (on_gpu || settings.checks > 0)) {
      seconds.check = time([&] {
        report.checks =
            recheck(*job, team, outputs, std::max<Index>(settings.checks, 1), whole_.seconds());
      });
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
               peak_.sample(), on_gpu ? placement.gpu->peak_bytes() : 0, seconds,
               context.findings(), on_gpu ? placement.shares_gpu : placement.lacks_cores});
    report.seconds = slowest(report.ranks);
  }

  Report report;

 private:
  Stopwatch whole_;
  PeakMemory peak_;
};

}  // namespace

const char* version() {
  return SHARDRUN_VERSION;
}

Report Session::run(const JobSpec& spec, const Arguments& arguments, Outputs& outputs,
                    Console* console, const Finish& finish) const {
  Run run;
  state_->call([&] {
    run.resolve(spec, arguments, *state_->team, state_->placement.resources.threads);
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
        spec, arguments, team,
        settings.threads > 0 ? settings.threads : std::max(omp_get_num_procs() / team.size(), 1));
  });
  SessionState session(borrowed(team), settings, spec.uses_gpu);
  session.together([&] { run.compute(session, spec, outputs, console, finish); });
  return std::move(run.report);
}

}  // namespace shardrun
