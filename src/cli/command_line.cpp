#include "cli/command_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cxxopts.hpp>
#include <sstream>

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
       "The format of the outputs; ibin writes search's matches as ground truth for ANN benchmarks",
       "npy"},
      {"overwrite", Kind::Flag, "", "Replace an earlier run's results in --out"},
      {"backend", Kind::Choice, "auto|cpu|cuda",
       "Where to compute; auto uses GPUs if every rank has one", "auto"},
      {.name = "threads",
       .kind = Kind::Integer,
       .value = "N",
       .help = "Threads for each rank (default: the cores, divided evenly among the ranks)",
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
       "Save progress in DIR, and resume from it; Ctrl-C, SIGUSR2 or SIGTERM saves and stops"},
      {"checkpoint-every", Kind::Real, "SECONDS", "How often to save a checkpoint", "300"},
      {.name = "rank-timeout",
       .kind = Kind::Integer,
       .value = "SECONDS",
       .help = "Stop the run if a rank has not responded for this long",
       .fallback = std::to_string(kRankTimeout),
       .least = 1},
      {"quiet", Kind::Flag, "", "Show no progress or summary"},
      {"help", Kind::Flag, "", "Show this help"},
  };
  return options;
}

/// Values stay text here: cxxopts' own conversions accept "0,8" as 0.
void declare(cxxopts::Options& parser, const std::vector<Option>& options) {
  for (const Option& option : options) {
    const std::string names = option.name == "help" ? "h,help" : option.name;
    if (option.kind == Kind::Flag) {
      parser.add_options()(names, "");
    } else {
      parser.add_options()(names, "", cxxopts::value<std::string>());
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

constexpr std::size_t kHelpWidth = 80;

/// Appends `pieces` to `line`, and goes on at `indent` after `ending` where they would not fit.
std::string wrapped(std::string line, const Texts& pieces, std::size_t indent,
                    std::string_view ending = "") {
  std::string text;
  std::string_view gap;
  for (const std::string& piece : pieces) {
    const std::size_t reserved = &piece == &pieces.back() ? 0 : ending.size();
    if (!gap.empty() && line.size() + gap.size() + piece.size() + reserved > kHelpWidth) {
      text += fmt::format("{}{}\n", line, ending);
      line.assign(indent, ' ');
      gap = "";
    }
    line.append(gap).append(piece);
    gap = " ";
  }
  return text + line + "\n";
}

/// A term, and its description from `column` on. "(default:" stays with the word after it.
std::string described(const std::string& term, const std::string& description, std::size_t column) {
  Texts words;
  std::istringstream stream(description);
  for (std::string word; stream >> word;) {
    if (!words.empty() && words.back() == "(default:") {
      words.back() += " " + word;
    } else {
      words.push_back(word);
    }
  }
  if (!term.empty() && term.size() + 2 > column)
    return term + "\n" + wrapped(std::string(column, ' '), words, column);
  return wrapped(fmt::format("{:{}}", term, column), words, column);
}

/// A command that can still be pasted: it breaks outside quotes, and not before an option's value.
std::string example(std::string_view command, std::size_t indent) {
  Texts pieces;
  std::string word;
  bool wants_value = false;
  char quote = 0;
  for (const char letter : std::string(command) + " ") {
    if (quote != 0 || (letter != ' ' && letter != '\n')) {
      word += letter;
      if (letter == quote) {
        quote = 0;
      } else if (quote == 0 && (letter == '\'' || letter == '"')) {
        quote = letter;
      }
      continue;
    }
    if (!word.empty() && word != "\\") {
      const bool is_option = word.starts_with("--");
      if (wants_value && !is_option) {
        pieces.back() += " " + word;
      } else {
        pieces.push_back(word);
      }
      wants_value = is_option;
    }
    word.clear();
  }
  if (!word.empty()) pieces.push_back(word);
  // Deeper than the list of options, which bash completion reads.
  return wrapped(std::string(indent, ' '), pieces, indent + 6, " \\");
}

std::string list_options(std::string_view title, const std::vector<Option>& options) {
  std::string text = options.empty() ? "" : fmt::format("\n{}:\n", title);
  for (const Option& option : options) {
    std::string term = (option.name == "help" ? "  -h, --" : "  --") + option.name;
    if (option.kind != Kind::Flag) term += " " + option.value;
    std::string help = option.help;
    if (!option.fallback.empty()) help += fmt::format(" (default: {})", option.fallback);
    if (option.required) help += " (required)";
    text += described(term, help, 26);
  }
  return text;
}

std::string help_of(const Command& command, const std::vector<Option>& shared) {
  const JobSpec& spec = *command.spec;
  const bool is_job = command.tool == nullptr;
  std::string usage = fmt::format("{} {} [options]", command.program, spec.name);
  if (!is_job && spec.name == "slurm") usage += " [-- JOB [job options]]";
  if (!is_job && spec.name == "scale") usage += " -- JOB [job options]";
  std::string text = fmt::format("{}\nUsage:\n  {}\n", described("", spec.summary + ".", 0), usage);
  text += list_options("Options", spec.options);
  text += list_options(is_job ? "Options of every job" : "Other options", shared);
  if (!spec.outputs.empty()) text += "\nOutputs:\n";
  for (const OutputSpec& output : spec.outputs)
    text += described("  " + output.name, output.help, 14);
  if (!spec.examples.empty()) text += "\nExamples:\n";
  for (const std::string& line : spec.examples) text += example(line, 2);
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
  for (const Tool& tool : tools()) text += described("  " + tool.spec.name, tool.spec.summary, 12);
  text += "\nJobs:\n";
  for (const JobEntry& entry : jobs) {
    text += described("  " + entry.job.name, entry.job.summary, 12);
    if (!entry.job.examples.empty()) text += example(entry.job.examples.front(), 14);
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
  const JobSpec& spec = *command.spec;
  cxxopts::Options parser(command.program + " " + spec.name);
  parser.allow_unrecognised_options();
  declare(parser, spec.options);
  declare(parser, shared);
  try {
    const auto result = parser.parse(static_cast<int>(own.size()), own.data());
    if (result.count("help") > 0) {
      command.text = help_of(command, shared);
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
