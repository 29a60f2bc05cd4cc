#include "cli/launcher.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ranges>

namespace shardrun::cli {
namespace {

/// The title that stands for a launcher which is known only by the variables that it has set.
constexpr std::string_view kOtherLauncher = "another launcher";

std::optional<Launcher> launcher_of(std::string_view title) {
  constexpr auto kOpenMpi =
      std::to_array<std::string_view>({"mpirun", "orterun", "orted", "prterun", "prte", "prted"});
  if (std::ranges::contains(kOpenMpi, title)) return Launcher::OpenMpi;
  if (title == "hydra_pmi_proxy") return Launcher::Hydra;
  if (title == kOtherLauncher) return Launcher::Unknown;
  if (title == "salloc") return Launcher::None;
  if (!title.starts_with("slurmstepd")) return std::nullopt;
  const bool is_shell =
      title.contains(".batch") || title.contains(".interactive") || title.contains(".extern");
  return is_shell ? Launcher::None : Launcher::Slurm;
}

struct Variables {
  const Environment& get;

  [[nodiscard]] bool has(const char* name) const { return get(name) != nullptr; }
  [[nodiscard]] std::string text(const char* name) const { return has(name) ? get(name) : ""; }
  [[nodiscard]] int number(const char* name) const {
    return static_cast<int>(std::strtol(text(name).c_str(), nullptr, 10));
  }

  [[nodiscard]] Tasks of_open_mpi() const {
    const int count = std::max(number("OMPI_COMM_WORLD_SIZE"), 1);
    return {Launcher::OpenMpi, count, number("OMPI_COMM_WORLD_RANK"), count > 1};
  }

  [[nodiscard]] Tasks of_hydra() const {
    // With -pmi-port, only the PMI server knows the count.
    if (has("PMI_PORT")) return {Launcher::Hydra, 0, number("PMI_ID"), true, true};
    const int count = std::max(number("PMI_SIZE"), 1);
    return {Launcher::Hydra, count, number("PMI_RANK"), count > 1};
  }

  [[nodiscard]] Tasks of_slurm() const {
    const int count = std::max(number("SLURM_STEP_NUM_TASKS"), 1);
    const int rank = count > 1 ? number("SLURM_PROCID") : 0;
    // The parts of a heterogeneous job share the first one's namespace.
    const bool has_pmix =
        (has("SLURM_HET_SIZE") && has("PMIX_RANK")) ||
        text("PMIX_NAMESPACE") ==
            fmt::format("slurm.pmix.{}.{}", text("SLURM_JOB_ID"), text("SLURM_STEP_ID"));
    const bool has_pmi = number("PMI_SIZE") == count && number("PMI_RANK") == rank;
    return {Launcher::Slurm, count, rank, count > 1 && (has_pmix || has_pmi)};
  }

  [[nodiscard]] Tasks of_any() const {
    const std::array claims{of_open_mpi(), of_slurm(), of_hydra()};
    const Tasks largest = std::ranges::max(
        claims, {}, [](const Tasks& tasks) { return tasks.are_several ? 2 : tasks.count; });
    if (largest.count != 1) return largest;
    if (has("OMPI_COMM_WORLD_SIZE")) return claims[0];
    if (has("PMIX_RANK") &&
        !(has("SLURM_STEP_NUM_TASKS") && text("PMIX_NAMESPACE").starts_with("slurm.")))
      return {Launcher::Unknown, 0, number("PMIX_RANK"), true, number("PMIX_RANK") > 0};
    return {};
  }
};

std::vector<std::string> words_in(pid_t process, const char* file) {
  std::ifstream stream(fmt::format("/proc/{}/{}", process, file));
  std::vector<std::string> words;
  for (std::string word; std::getline(stream, word, '\0');) words.push_back(word);
  return words;
}

/// Nearest first.
std::vector<pid_t> ancestors() {
  std::vector<pid_t> found;
  for (pid_t process = getppid(); process > 0;) {
    found.push_back(process);
    std::ifstream status(fmt::format("/proc/{}/status", process));
    for (std::string word; status >> word && word != "PPid:";) {
    }
    if (!(status >> process)) break;
  }
  return found;
}

/// The program's name; for Slurm's step daemon, the title that names its step.
std::string title_of(pid_t process) {
  std::error_code hidden;
  std::string program =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), hidden).filename();
  if (!hidden && !program.starts_with("slurmstepd")) return program;
  const auto words = words_in(process, "cmdline");
  return words.empty() ? program : words.front();
}

/// Whether something has set a launcher's variables since that process started.
bool has_new_variables_since(pid_t process) {
  const auto theirs = words_in(process, "environ");
  return !theirs.empty() &&
         std::ranges::any_of(
             std::array{"PMI_SIZE", "PMI_PORT", "PMIX_NAMESPACE"}, [&](const char* name) {
               const char* own = std::getenv(name);
               return own != nullptr &&
                      !std::ranges::contains(theirs, fmt::format("{}={}", name, own));
             });
}

}  // namespace

Tasks decide_tasks(const Environment& environment, const std::vector<std::string>& ancestors) {
  const Variables variables{environment};
  for (const std::string& title : ancestors) {
    const auto launcher = launcher_of(title);
    if (launcher == Launcher::None) return {};
    // A container may have passed on only PMIx's variables.
    if (launcher == Launcher::OpenMpi && variables.has("OMPI_COMM_WORLD_SIZE"))
      return variables.of_open_mpi();
    if (launcher == Launcher::Hydra) return variables.of_hydra();
    if (launcher == Launcher::Slurm && variables.has("SLURM_STEP_NUM_TASKS"))
      return variables.of_slurm();
    if (launcher) break;
  }
  return variables.of_any();
}

const Tasks& own_tasks() {
  static const Tasks tasks = [] {
    std::vector<std::string> titles;
    pid_t child = getpid();
    for (const pid_t process : ancestors()) {
      titles.push_back(title_of(process));
      if (launcher_of(titles.back())) {
        if (has_new_variables_since(child)) titles.back() = kOtherLauncher;
        break;
      }
      child = process;
    }
    return decide_tasks(std::getenv, titles);
  }();
  return tasks;
}

int find_mpirun() {
  for (const pid_t process : ancestors()) {
    if (launcher_of(title_of(process)) == Launcher::OpenMpi) return process;
  }
  return 0;
}

}  // namespace shardrun::cli
