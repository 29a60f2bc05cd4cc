#include "cli/command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cxxopts.hpp>
#include "io/formats.hpp"

namespace shardrun::cli {
namespace {

const std::vector<Tool>& tools() {
  static const std::vector<Tool> all{index_tool(), doctor_tool(), slurm_tool(), scale_tool()};
  return all;
}

const std::vector<Option>& every_jobs_options() {
  static const std::vector<Option> options{
      {"out", Kind::Path, "DIR", "Write the outputs and report.json to DIR, and print nothing"},
      {"format", Kind::Choice, "npy|csv|ibin",
       "The format of the outputs; ibin is for search's ground truth", "npy"},
      {"overwrite", Kind::Flag, "", "Replace an earlier run's DIR"},
      {"backend", Kind::Choice, "auto|cpu|cuda", "auto takes GPUs if every rank has one", "auto"},
      {.name = "threads",
       .kind = Kind::Integer,
       .value = "N",
       .help = "Per rank (default: its fair share of the cores)",
       .least = 1,
       .most = 1024},
      {"memory", Kind::Size, "SIZE",
       "Cap on a rank's working memory, such as 512M or 70G (default: most of what is free)"},
      {.name = "repeat",
       .kind = Kind::Integer,
       .value = "N",
       .help = "Compute N times, for timing",
       .fallback = "1",
       .least = 1,
       .most = 1'000'000},
      {"checkpoint", Kind::Path, "DIR",
       "Save progress there, and resume from it; Ctrl-C, SIGUSR2 or SIGTERM saves and stops"},
      {"checkpoint-every", Kind::Real, "SECONDS", "How often to save", "300"},
      {.name = "rank-timeout",
       .kind = Kind::Integer,
       .value = "SECONDS",
       .help = "Give up on a rank that has been silent this long",
       .fallback = std::to_string(kRankTimeout),
       .least = 1},
      {"quiet", Kind::Flag, "", "No progress or summary"},
      {"help", Kind::Flag, "", "Show this help"},
  };
  return options;
}

/// Values stay text here: cxxopts' own conversions accept "0,8" as 0.
void declare(cxxopts::Options& parser, const std::string& group,
             const std::vector<Option>& options) {
  for (const Option& option : options) {
    std::string help = option.help;
    if (!option.fallback.empty()) help += fmt::format(" (default: {})", option.fallback);
    if (option.required) help += " (required)";
    const std::string names = option.name == "help" ? "h,help" : option.name;
    if (option.kind == Kind::Flag) {
      parser.add_options(group)(names, help);
    } else {
      parser.add_options(group)(names, help, cxxopts::value<std::string>(), option.value);
    }
  }
}

Arguments given(const cxxopts::ParseResult& result, const std::vector<Option>& options) {
  Arguments arguments;
  for (const Option& option : options) {
    if (result.count(option.name) == 0) continue;
    if (option.kind == Kind::Flag) {
      arguments.set(option.name, result[option.name].as<bool>());
      continue;
    }
    if (option.kind == Kind::Texts || option.kind == Kind::NamedArrays) {
      Texts texts;
      for (const auto& pair : result.arguments()) {
        if (pair.key() == option.name) texts.push_back(pair.value());
      }
      arguments.set(option.name, texts);
      continue;
    }
    if (result.count(option.name) > 1) refuse("--{} is given twice; keep one", option.name);
    const auto& text = result[option.name].as<std::string>();
    if (text.starts_with("--")) refuse("--{} needs {} before {}", option.name, option.value, text);
    arguments.set(option.name, text);
  }
  return arguments;
}

std::string list_outputs(const JobSpec& spec) {
  std::string text = spec.outputs.empty() ? "" : "\nOutputs:\n";
  for (const OutputSpec& output : spec.outputs)
    text += fmt::format("  {:<12}{}\n", output.name, output.help);
  return text;
}

std::string overview(const std::string& program, const std::vector<JobEntry>& jobs) {
  std::string text = fmt::format(
      "{0} runs a job sharded over MPI ranks, on GPUs or CPUs.\n\n"
      "Usage:\n"
      "  [mpirun -n RANKS | srun --mpi=pmix] {0} JOB [options]\n"
      "  {0} generate JOB --out DIR [sizes]    write sample inputs\n"
      "  {0} JOB --help                        list a job's options\n"
      "  {0} --version\n\n"
      "Tools:\n",
      program);
  for (const Tool& tool : tools())
    text += fmt::format("  {:<10}{}\n", tool.spec.name, tool.spec.summary);
  text += "\nJobs:\n";
  for (const JobEntry& entry : jobs) {
    text += fmt::format("  {:<10}{}\n", entry.job.name, entry.job.summary);
    if (!entry.job.examples.empty())
      text += fmt::format("{:12}{}\n", "", entry.job.examples.front());
  }
  return text;
}

void parse_options(std::span<const std::string> words, Command& command) {
  const bool is_job = command.tool == nullptr;
  const auto dashes = is_job ? words.end() : std::ranges::find(words, "--");
  if (dashes != words.end()) command.rest.assign(dashes + 1, words.end());
  std::vector<const char*> own;
  for (const std::string& word : std::span(words.begin(), dashes)) own.push_back(word.c_str());
  const auto shared = is_job ? every_jobs_options() : common_options({"help"});
  const char* shared_title = is_job ? "Every job's" : "Other";
  const JobSpec& spec = *command.spec;
  cxxopts::Options parser(command.program + " " + spec.name, spec.summary + ".\n");
  parser.set_width(100).allow_unrecognised_options();
  declare(parser, spec.name, spec.options);
  declare(parser, shared_title, shared);
  try {
    const auto result = parser.parse(static_cast<int>(own.size()), own.data());
    if (result.count("help") > 0) {
      command.text = fmt::format("{}{}\nExamples:\n  {}\n", parser.help({spec.name, shared_title}),
                                 list_outputs(spec), fmt::join(spec.examples, "\n  "));
      return;
    }
    command.arguments = given(result, spec.options);
    const Arguments common = given(result, shared);
    if (!result.unmatched().empty()) {
      refuse("'{}' is not an option; see `{} {} --help`", result.unmatched().front(),
             command.program, spec.name);
    }
    command.common = common.resolve(shared);
    if (common.has("checkpoint-every") &&
        (!common.has("checkpoint") || command.common.get<double>("checkpoint-every") < 0)) {
      refuse("--checkpoint-every needs --checkpoint DIR, and no less than 0 seconds");
    }
    if (!common.has("out") && command.generates()) refuse("generate needs --out DIR");
  } catch (const cxxopts::exceptions::exception& error) {
    refuse("{}; see `{} {} --help`", error.what(), command.program, spec.name);
  }
}

}  // namespace

std::string Command::out() const {
  return common.has("out") ? common.get<std::string>("out") : "";
}

std::vector<Option> common_options(const std::vector<std::string>& names) {
  std::vector<Option> options = every_jobs_options();
  std::erase_if(options,
                [&](const Option& option) { return std::ranges::count(names, option.name) == 0; });
  return options;
}

std::vector<std::string> input_files(const Command& command) {
  std::vector<std::string> paths;
  const auto add = [&](const std::string& location) {
    std::ranges::copy(locate(location).paths, std::back_inserter(paths));
  };
  for (const Option& option : command.spec->options) {
    if (option.kind == Kind::NamedArrays && command.arguments.has(option.name)) {
      for (const std::string& text : command.arguments.get<Texts>(option.name))
        add(text.substr(text.find('=') + 1));
    }
    if (!command.arguments.holds<std::string>(option.name)) continue;
    const auto& text = command.arguments.get<std::string>(option.name);
    if (command.reads_requests_for(option)) {
      if (!command.out().empty() || command.common.has("checkpoint")) {
        refuse("--{} - answers on standard output; leave out --out and --checkpoint", option.name);
      }
    } else if ((option.kind == Kind::Array || option.kind == Kind::Path ||
                option.kind == Kind::Table) &&
               !text.empty()) {
      add(text);
    }
  }
  return paths;
}

Settings settings_of(const Arguments& common) {
  Settings settings;
  const auto& backend = common.get<std::string>("backend");
  if (backend != "auto") settings.backend = backend == "cpu" ? Backend::Cpu : Backend::Cuda;
  if (common.has("threads")) settings.threads = static_cast<int>(common.get<Index>("threads"));
  if (common.has("memory")) settings.memory = common.get<Index>("memory");
  if (common.has("checkpoint")) settings.checkpoint = common.get<std::string>("checkpoint");
  if (common.has("checkpoint-every"))
    settings.checkpoint_every = common.get<double>("checkpoint-every");
  if (common.has("repeat")) settings.repeat = common.get<Index>("repeat");
  return settings;
}

Command parse_command_line(const std::string& program, std::span<const std::string> words,
                           const std::vector<JobEntry>& jobs) {
  Command command;
  command.program = program;
  const bool generates = !words.empty() && words.front() == "generate";
  if (generates) words = words.subspan(1);
  if (words.empty()) refuse("name a job; see `{} --help`", command.program);
  const std::string& first = words.front();
  const auto tool =
      std::ranges::find(tools(), first, [](const Tool& one) { return one.spec.name; });
  if (first == "--help" || first == "-h" || first == "help") {
    command.text = overview(command.program, jobs);
  } else if (first == "--version") {
    command.text = fmt::format("shardrun {}\n", version());
  } else if (tool != tools().end() && !generates) {
    command.tool = &*tool;
    command.spec = &tool->spec;
    parse_options(words, command);
  } else {
    command.entry = &find_job(first, jobs);
    command.spec = generates ? &command.entry->generator : &command.entry->job;
    if (!command.spec->plan) refuse("{} has no generator", first);
    parse_options(words, command);
  }
  return command;
}

std::string shell_quoted(const std::string& word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%=";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace shardrun::cli
