// `doctor`: shows where the ranks are, tries the collectives and the jobs, and says what to mend.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <numeric>
#include <set>

#include "cli/command_line.hpp"
#include "cli/launch.hpp"
#include "cli/tool.hpp"
#include "comm/transport.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"
#include "math/simd.hpp"
#include "runtime/gpu_module.hpp"
#include "runtime/host.hpp"
#include "runtime/placement.hpp"
#include "runtime/self_test.hpp"
#include "shardrun/formula.hpp"
#include "shardrun/random.hpp"

namespace shardrun::cli {
namespace {

constexpr Index kSamples = 32;

std::string mpi_version() {
  try {
    return mpi().version();
  } catch (const Error& error) {
    return error.what();
  }
}

class Doctor {
 public:
  Doctor(const ToolCall& call, Team& team)
      : call_(call), team_(team), settings_(settings_of(call.arguments)) {}

  void examine() {
    attempt("placing the ranks", "", [&] {
      with_placement(team_, settings_, true,
                     [&](const Placement& placement) { survey(placement); });
    });
    // Later checks would only fail in the same way.
    if (failures_ == 0) {
      attempt("MPI collectives", "use the MPI that shardrun was built with, and check the network",
              [&] { try_mpi(); });
      for (const JobEntry& entry : call_.jobs) examine_job(entry);
    }
    std::set<std::string> shown;
    for (const std::string& lines : team_.all_gather(advice_)) {
      for (std::string_view rest = lines; !rest.empty();) {
        const std::string line(take_line(rest));
        if (shown.insert(line).second) say("warning: " + line);
      }
    }
    if (failures_ > 0) fail("{} of the checks failed; see the remedies above", failures_);
    say(shown.empty() ? "All is well." : "Every check passed, but see the warnings.");
  }

 private:
  void say(const std::string& line) const {
    if (team_.is_root()) write_text(stdout, "standard output", printable(line) + '\n');
  }

  void advise(bool applies, const std::string& problem, const std::string& remedy) {
    if (applies) advice_ += fmt::format("{}; {}\n", problem, remedy);
  }

  std::optional<Error> error_of(const std::function<void()>& check) {
    try {
      team_.together(check);
    } catch (const Error& error) {
      return error;
    }
    return std::nullopt;
  }

  void record(const std::string& name, const std::string& remedy,
              const std::optional<Error>& error) {
    if (!error) return say(fmt::format("ok      {}", name));
    ++failures_;
    say(fmt::format("FAILED  {}: {}{}", name, error->what(), remedy.empty() ? "" : "; " + remedy));
  }

  void attempt(const std::string& name, const std::string& remedy,
               const std::function<void()>& check) {
    record(name, remedy, error_of(check));
  }

  [[nodiscard]] bool differs_between_ranks(const std::string& own) const {
    const auto all = team_.all_gather(own);
    return std::set(all.begin(), all.end()).size() > 1;
  }

  void survey(const Placement& placement) {
    const Host host = Host::inspect();
    const Resources& resources = placement.resources;
    std::string versions = fmt::format("shardrun {}; {}; ", version(), mpi_version());
    try {
      versions += gpu_module().versions();
    } catch (const Error& error) {
      versions += fmt::format("CUDA and NCCL are not loaded: {}", error.what());
    }
    say(versions);
    say(fmt::format("backend {} ({}); merges: {}", placement.gpu ? "cuda" : "cpu",
                    placement.backend_reason, placement.merge));
    std::string gpu = "no GPU";
    if (placement.gpu) {
      const GpuInfo& own = placement.gpu_info;
      gpu =
          fmt::format("{} with {} free, unified addressing {}, peer access to {} of {} other GPUs",
                      placement.device, format_size(placement.gpu->free_bytes()),
                      own.has_unified_addressing ? "on" : "off", own.peers, own.others);
    }
    for (const std::string& line : team_.all_gather(
             fmt::format("rank {} on {}: {} cores, {} threads, {}-bit SIMD, {} of memory; {}",
                         team_.rank(), host.name, host.cores.size(), resources.threads,
                         8 * simd_bytes(), format_size(resources.host_memory), gpu)))
      say(line);

    advise(differs_between_ranks(versions),
           "the ranks have different versions of shardrun or its libraries",
           "load the same modules on every node");
    advise(differs_between_ranks(std::to_string(simd_bytes())),
           "the ranks have different kinds of processor, so last bits may depend on the rank count",
           "ask for one kind of node, as with Slurm's --constraint");
    advise(placement.lacks_cores, fmt::format("{} has more threads than cores", host.name),
           "start fewer ranks there, or ask for more cores");
    if (const std::string advice = binding_advice(); !advice.empty()) advice_ += advice + '\n';
    const int promised = slurm_cores_per_task();
    advise(promised > std::ssize(host.cores),
           fmt::format("Slurm promised {} cores for each task, and a rank has {}", promised,
                       host.cores.size()),
           "give srun its own --cpus-per-task, which Slurm 22.05 does not pass on from sbatch");
    placement.gpu ? survey_gpu(placement) : survey_without_gpu(placement);
  }

  void survey_without_gpu(const Placement& placement) {
    const char* granted = std::getenv("CUDA_VISIBLE_DEVICES");
    const bool expects_gpu =
        (granted != nullptr && *granted != '\0') || std::filesystem::exists("/dev/nvidiactl");
    advise(expects_gpu && settings_.backend != Backend::Cpu,
           "there seem to be GPUs, but " + placement.backend_reason,
           "check that nvidia-smi lists one for every rank, that the driver is as new as the CUDA "
           "Toolkit, and that shardrun was built with CUDA and NCCL");
  }

  void survey_gpu(const Placement& placement) {
    const GpuInfo& gpu_info = placement.gpu_info;
    advise(placement.shares_gpu, "ranks share a GPU on " + placement.host,
           "start one rank for each GPU");
    advise(differs_between_ranks(gpu_info.name),
           "the ranks have different models of GPU, so last bits may depend on the rank count",
           "ask for one model, as with Slurm's --gres=gpu:MODEL:N");
    advise(placement.nccl_failed, placement.backend_reason,
           "merges are slower until that is mended");
    advise(!gpu_info.has_unified_addressing,
           gpu_info.name + " lacks unified addressing, which NCCL needs",
           "use a 64-bit Linux driver");
    advise(gpu_info.others == 0 && placement.neighbours > 1 && !placement.shares_gpu,
           "each rank sees only its own GPU, which breaks NCCL's peer access",
           "give srun --gpu-bind=none, or use --gres in place of --gpus-per-task");
    advise(
        gpu_info.peers < gpu_info.others,
        "some GPUs on " + placement.host + " have no peer access, so merges pass through the host",
        "see `nvidia-smi topo -m`, and ask whether PCI ACS can be turned off");
    attempt(placement.merge == "nccl" ? "NCCL collectives" : "copies to and from the GPU",
            "if it persists, try NCCL_P2P_DISABLE=1 and report the node",
            [&] { placement.gpu->try_collectives(); });
  }

  void try_mpi() {
    constexpr Index kCount = 100'000;
    std::vector<double> values(team_.is_root() ? kCount : 0);
    std::iota(values.begin(), values.end(), 0);
    team_.broadcast(values);
    auto sums = values;
    team_.sum(sums);
    team_.reduce(values, [](auto& into, const auto& other) {
      std::ranges::transform(into, other, into.begin(), std::plus());
    });
    if (team_.max(team_.rank()) != team_.size() - 1) fail("a maximum came out wrong");
    for (Index i = 0; i < kCount && team_.is_root(); ++i) {
      const auto wanted = static_cast<double>(i * team_.size());
      if (sums[i] != wanted || values[i] != wanted) fail("a sum came out wrong");
    }
  }

  /// For a job without a generator: small whole numbers for each array that it requires.
  static Arguments plain_columns(const JobSpec& job) {
    Arguments arguments;
    for (Index seed = 0; const Option& option : job.options) {
      if (!option.required || option.kind != Kind::Array) continue;
      arguments.set(option.name,
                    formula_array<Index>(option.name, {10'000}, [seed = ++seed](Index i) {
                      return 9 * Random(seed, 0, i).uniform() + 1;
                    }));
    }
    return arguments;
  }

  void examine_job(const JobEntry& entry) {
    const auto error = error_of([&] { try_job(entry); });
    if (entry.generator.plan || !error || error->status() != Status::BadInput)
      return record(entry.job.name, "", error);
    advise(true,
           fmt::format("{} was not checked, since it refuses plain columns ({})", entry.job.name,
                       error->what()),
           "give its JobEntry a generator of sample inputs");
  }

  /// Runs the job with its own check of sampled results, and compares the outputs with one rank's.
  void try_job(const JobEntry& entry) {
    Team alone;
    MemoryOutputs inputs;
    if (entry.generator.plan)
      run_job(entry.generator, small_sizes(entry.generator), {.threads = 1}, alone, inputs);
    const Arguments arguments =
        entry.generator.plan ? follow_up(entry.generator, inputs) : plain_columns(entry.job);
    Settings settings = settings_;
    settings.checks = kSamples;
    settings.finds_tolerance = true;
    MemoryOutputs outputs;
    const Report report = run_job(entry.job, arguments, settings, team_, outputs);
    if (!team_.is_root() || team_.size() == 1) return;
    MemoryOutputs reference;
    settings.backend = report.backend == "cuda" ? Backend::Cuda : Backend::Cpu;
    run_job(entry.job, arguments, settings, alone, reference);
    for (const std::string& name : reference.names()) {
      if (const auto place =
              first_difference(outputs.read(name), reference.read(name), report.tolerance))
        fail("{} ranks and one give different {}: {}; check that the nodes are of one kind",
             team_.size(), name, *place);
    }
  }

  const ToolCall& call_;
  Team& team_;
  Settings settings_;
  std::string advice_;
  int failures_ = 0;
};

}  // namespace

Tool doctor_tool() {
  return {{"doctor",
           "Show each rank's cores and GPU, try the collectives and every job, and give remedies",
           {"srun --mpi=pmix shardrun doctor"},
           common_options({"backend", "threads"})},
          [](const ToolCall& call, Team& team) { Doctor(call, team).examine(); }};
}

}  // namespace shardrun::cli
