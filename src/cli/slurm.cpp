// `slurm`: writes an sbatch script.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/command_line.hpp"
#include "cli/launch.hpp"
#include "cli/tool.hpp"
#include "io/tables.hpp"
#include "io/text.hpp"

namespace shardrun::cli {
namespace {

/// Slurm may send its warning up to a minute early.
constexpr Index kEarlySeconds = 60;

struct Layout {
  Index nodes;
  Index ranks_per_node;
  bool has_gpus;
};

Layout layout_of(const Arguments& given) {
  const auto number = [&](const char* name, Index fallback) {
    return given.has(name) ? given.get<Index>(name) : fallback;
  };
  const Index gpus = number("gpus", 0);
  if (gpus == 0 && (given.has("gpus") || !given.has("gpus-per-node")))
    return {number("nodes", 1), number("ranks-per-node", 1), false};
  if (given.has("ranks-per-node")) refuse("each GPU gets one rank; leave out --ranks-per-node");
  if (gpus == 0) return {number("nodes", 1), number("gpus-per-node", 0), true};
  const Index each = std::min(number("gpus-per-node", gpus), gpus);
  const Index nodes = number("nodes", ceil_div(gpus, each));
  if (gpus > nodes * each)
    refuse("{} nodes of {} GPUs have fewer than {}; leave out --nodes", nodes, each, gpus);
  if (given.has("nodes") ? gpus % nodes != 0 : gpus % each != 0) {
    const Index unit = given.has("nodes") ? nodes : each;
    Index even = nodes;
    while (gpus % even != 0 && even < gpus) ++even;
    refuse(
        "{} GPUs do not divide evenly {}, and Slurm's --gres gives every node the same number; ask "
        "for --gpus {}{}",
        gpus,
        given.has("nodes") ? fmt::format("among {} nodes", nodes)
                           : fmt::format("into nodes of {}", each),
        round_up(gpus, unit),
        gpus < unit ? ""
                    : fmt::format(" or {}, or for --nodes {} to take {} of each node's GPUs",
                                  gpus / unit * unit, even, gpus / even));
  }
  return {nodes, gpus / nodes, true};
}

/// Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. 0 is no limit.
Index seconds_of(const std::string& time) {
  if (strcasecmp(time.c_str(), "UNLIMITED") == 0 || strcasecmp(time.c_str(), "INFINITE") == 0)
    return 0;
  std::string_view rest = time;
  const auto field = [&](char end) {
    const std::string_view digits = take_until(rest, end);
    if (digits.empty() || digits.size() > 6 ||
        digits.find_first_not_of("0123456789") != std::string_view::npos)
      refuse("--time needs minutes, H:M:S or D-H:M:S, not '{}'", excerpt(time));
    return Index{std::stoi(std::string(digits))};
  };
  const bool has_days = time.find('-') != std::string::npos;
  const auto fields = std::ranges::count(time, ':') + 1;
  Index seconds = has_days ? field('-') * 86400 : 0;
  Index unit = has_days || fields >= 3 ? 3600 : 60;
  for (Index i = 0; i < std::min<Index>(fields, 3); ++i, unit /= 60)
    seconds += unit * field(i == 2 ? '\0' : ':');
  return seconds;
}

/// A line of the header cannot be quoted, so what would end or split it is refused.
std::string directive(const char* option, const std::string& text, bool is_one_word) {
  const auto is_odd = [&](unsigned char letter) {
    return letter < ' ' ||
           (is_one_word &&
            std::string_view(" \"'#\\").find(static_cast<char>(letter)) != std::string_view::npos);
  };
  if (std::ranges::any_of(text, is_odd))
    refuse("--{} needs {}, not '{}'", option, is_one_word ? "one word without quotes" : "one line",
           excerpt(text));
  return text;
}

Index warning_seconds(const Arguments& given) {
  const Index limit = given.has("time") ? seconds_of(given.get<std::string>("time")) : 0;
  if (given.has("warning")) return given.get<Index>("warning");
  if (limit == 0) return 120;
  if (limit <= 2 * kEarlySeconds)
    refuse("Slurm may warn a minute early, so a run that requeues needs --time above 2 minutes");
  return std::clamp<Index>(limit / 20, 30, 300);
}

std::string header_of(const Arguments& given, const std::string& name, bool requeues) {
  const Layout layout = layout_of(given);
  std::vector<std::string> lines{"--job-name=" + name, fmt::format("--nodes={}", layout.nodes),
                                 fmt::format("--ntasks-per-node={}", layout.ranks_per_node)};
  if (layout.has_gpus) lines.push_back(fmt::format("--gres=gpu:{}", layout.ranks_per_node));
  lines.push_back(fmt::format("--cpus-per-task={}", given.has("cpus-per-task")
                                                        ? given.get<Index>("cpus-per-task")
                                                        : (layout.has_gpus ? 2 : 4)));
  if (given.has("time")) seconds_of(given.get<std::string>("time"));
  for (const char* option : {"time", "mem", "partition", "account"}) {
    if (given.has(option))
      lines.push_back(
          fmt::format("--{}={}", option, directive(option, given.get<std::string>(option), true)));
  }
  if (requeues) {
    lines.insert(lines.end(), {"--requeue", "--open-mode=append",
                               fmt::format("--signal=B:USR2@{}", warning_seconds(given))});
  }
  for (const std::string& line : given.has("sbatch") ? given.get<Texts>("sbatch") : Texts()) {
    const std::string_view bare =
        trim(std::string_view(line).substr(line.starts_with("#SBATCH") ? 7 : 0));
    lines.push_back(
        directive("sbatch", fmt::format("{}{}", bare.starts_with('-') ? "" : "--", bare), false));
  }
  // Only a login shell is sure to know `module`.
  std::string text = fmt::format("#!/bin/bash{}\n#SBATCH {}\nset -e\n",
                                 given.has("module") ? " -l" : "", fmt::join(lines, "\n#SBATCH "));
  for (const std::string& module : given.has("module") ? given.get<Texts>("module") : Texts())
    text += fmt::format("module load {}\n", shell_quoted(module));
  return text;
}

constexpr const char* kDemandingGpus =
    R"(# Without its GPUs the job should fail, and not run slowly.
[[ " $* " = *" --backend"* ]] || set -- "$@" --backend cuda
)";

constexpr const char* kRequeuing = R"sh(
# In an array, the job's own number may stand for all of its tasks.
job=$SLURM_JOB_ID
[ -z "${{SLURM_ARRAY_TASK_ID:-}}" ] || job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
folder= previous=
for word in "$@"; do
  if [ "$previous" = --checkpoint ] || [[ $word = --checkpoint=* ]]; then folder=${{word#--checkpoint=}}; fi
  previous=$word
done
saved() {{ [ ! -f "$folder/shardrun-checkpoint" ] || cksum <"$folder/shardrun-checkpoint"; }}
before=$(saved)

# Slurm's warning reaches only this shell, which passes it on to the ranks.
warned=
trap 'warned=1; echo "The time limit is near: saving" >&2; scancel --signal=USR2 "$job" || true' USR2
{} &
status=0
wait $! || status=$?
if [ -n "$warned" ] && [ "$status" -gt 128 ]; then
  status=0
  wait $! || status=$?
fi
# 75 means saved. A rank that was slow to exit after that is killed.
if [ "$status" = 75 ] || {{ [ -n "$warned" ] && [ "$status" -gt 128 ]; }}; then
  if [ -n "$warned" ] && [ -n "$folder" ] && [ "$(saved)" = "$before" ]; then
    echo "This run saved no new work before its time limit, so it is not requeued; raise --time" >&2
    exit 1
  fi
  scontrol requeue "$job"
fi
[ "$status" = 0 ] || exit "$status"
)sh";

// The log of a requeued job also holds its earlier runs, and its end may be a large result.
constexpr const char* kMeasuringLog = "logged=$(stat -L -c %s /dev/stderr)\n";
constexpr const char* kCheckingLaunch = R"sh(
# If none of the tasks starts, srun says so in the log but exits with 0.
if [ -f /dev/stderr ] && tail -c +$((logged + 1)) /dev/stderr | head -n 100 |
  grep -q '^srun: error: task .* launch failed'; then exit 1; fi
)sh";

void write_script(const ToolCall& call, Team& team) {
  const Arguments& given = call.arguments;
  const bool scales = !call.rest.empty() && call.rest.front() == "scale";
  const bool forwards = call.rest.size() == (scales ? 1 : 0);
  const bool saves = std::ranges::any_of(
      call.rest, [](const std::string& word) { return word.starts_with("--checkpoint"); });
  const bool requeues = given.flag("requeue") || saves;
  if (requeues && !saves && !forwards && !given.has("exec"))
    refuse("--requeue needs --checkpoint DIR among the job's options");
  std::string name = "shardrun";
  if (!given.has("exec") && !forwards) {
    // A mistake is better found now than after the wait in the queue.
    const Command command = parse_command_line(call.program, call.rest, call.jobs);
    for (const Option& option : command.spec != nullptr && command.tool == nullptr
                                    ? command.spec->options
                                    : std::vector<Option>()) {
      if (option.required && !command.arguments.has(option.name))
        refuse("the job needs --{} {}", option.name, option.value);
    }
    if (saves && command.out().empty())
      refuse("under a launcher, --checkpoint needs --out; add it");
    if (command.spec != nullptr) name += "-" + call.rest.front();
  }

  std::string text = header_of(given, name, requeues) + "\n";
  if (!call.rest.empty()) {
    text += "set --";
    for (const std::string& word : call.rest) text += " " + shell_quoted(word);
    text += forwards ? " \"$@\"\n" : "\n";
  }
  const bool has_gpus = layout_of(given).has_gpus;
  if (has_gpus) text += kDemandingGpus;
  const std::string line = fmt::format(
      "{} --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"{} \\\n  {} \"$@\"",
      srun_with(shell_quoted(given.get<std::string>("mpi"))), has_gpus ? " --gpu-bind=none" : "",
      shell_quoted(given.has("exec") ? given.get<std::string>("exec") : own_path()));
  text += kMeasuringLog;
  text += requeues ? fmt::format(kRequeuing, line) : line + "\n";
  text += kCheckingLaunch;
  if (team.is_root()) write_text(stdout, "standard output", text);
}

}  // namespace

Tool slurm_tool() {
  constexpr Index kMost = 1'000'000;
  return {
      {"slurm",
       "Print an sbatch script for the job after --, or for the script's own arguments",
       {"shardrun slurm --gpus 8 --gpus-per-node 4 --time 2:00:00 -- search --gallery g.npy "
        "--self \\\n"
        "    --checkpoint saved --out found | sbatch"},
       {count_option("gpus", "GPUs in all, with a rank for each (default: none)", "", 0, kMost),
        count_option("gpus-per-node", "The GPUs that a node has (default: all on one node)", "", 1,
                     kMost),
        count_option("nodes", "Nodes (default: as few as hold the GPUs)", "", 1, kMost),
        count_option("ranks-per-node", "Ranks on each node, for a job without GPUs (default: 1)",
                     "", 1, kMost),
        count_option("cpus-per-task", "Cores for each rank (default: 2 with a GPU, else 4)", "", 1,
                     kMost),
        {"time", Kind::Text, "H:M:S", "The time limit"},
        {"mem", Kind::Text, "SIZE", "Host memory on each node"},
        {"partition", Kind::Text, "NAME", "The partition"},
        {"account", Kind::Text, "NAME", "The account to charge"},
        {"module", Kind::Texts, "NAME", "An environment module to load; repeat it for each"},
        {"sbatch", Kind::Texts, "LINE",
         "A further #SBATCH line, such as --qos=long; repeat it for each"},
        {"mpi", Kind::Text, "PLUGIN", "The MPI plugin for srun, from `srun --mpi=list`", "pmix"},
        {"exec", Kind::Text, "PROGRAM", "Run this in place of shardrun"},
        {"requeue", Kind::Flag, "",
         "Save and requeue before the time limit (default: if the job has --checkpoint)"},
        count_option("warning",
                     "Seconds before the limit to save (default: a twentieth of it, 30 to 300)", "",
                     1, 65535)}},
      write_script};
}

}  // namespace shardrun::cli
