#include "cli/launch.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "io/file.hpp"
#include "runtime/host.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cli {
namespace {

bool is_set(const char* name) {
  return std::getenv(name) != nullptr;
}

/// The first of these variables that is set, as a number.
int number_from(std::initializer_list<const char*> names, int fallback) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name))
      return static_cast<int>(std::strtol(text, nullptr, 10));
  }
  return fallback;
}

/// 0 if no launcher says.
int launcher_size() {
  return number_from({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 0);
}

/// Unasked, mpirun binds each of one or two ranks to a single core, which starves their threads.
void undo_default_binding() {
  for (const char* choice :
       {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_rmaps_base_cpus_per_rank"}) {
    if (is_set(choice)) return;
  }
  const bool is_bound = is_set("OMPI_MCA_orte_bound_at_launch");
  const pid_t mpirun = is_bound && launcher_size() <= 2 ? find_mpirun() : 0;
  cpu_set_t cores;
  if (mpirun != 0 && sched_getaffinity(mpirun, sizeof(cores), &cores) == 0) {
    sched_setaffinity(0, sizeof(cores), &cores);
  }
}

}  // namespace

Launch::Launch() {
  undo_default_binding();
  const bool can_join = is_set("OMPI_COMM_WORLD_SIZE") || is_set("PMIX_RANK") || is_set("PMI_RANK");
  if (!can_join || launcher_size() == 1) return;
  if (number_from({"OMPI_COMM_WORLD_LOCAL_SIZE"}, -1) == launcher_size()) {
    // One host needs no fabric, and probing for one is most of MPI's start-up time.
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "^ofi,openib,uct,usnic", 0);
  }
  // After a crash, Open MPI's own handler can hang, and the job with it.
  setenv("OMPI_MCA_opal_signal", "", 0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  started_ = true;
}

Launch::~Launch() {
  if (started_) MPI_Finalize();
}

pid_t find_mpirun() {
  for (pid_t process = getppid(); process > 1;) {
    std::error_code ignored;
    const std::string folder = fmt::format("/proc/{}/", process);
    const auto program = std::filesystem::read_symlink(folder + "exe", ignored).filename();
    for (const char* known : {"mpirun", "orterun", "orted", "prterun", "prte", "prted"}) {
      if (program == known) return process;
    }
    std::ifstream status(folder + "status");
    for (std::string word; status >> word && word != "PPid:";) {
    }
    if (!(status >> process)) break;
  }
  return 0;
}

bool is_launched() {
  return launcher_size() > 0;
}

std::string own_path() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

void relaunch(int ranks, const std::vector<std::string>& words) {
  std::string line = "mpirun --oversubscribe --bind-to none";
  if (is_set("SLURM_JOB_ID")) {
    line = kSrun;
    if (slurm_cores_per_task() > 0)
      line += fmt::format(" --cpus-per-task={}", slurm_cores_per_task());
    if (is_set("SLURM_GPUS_ON_NODE")) line += " --gpu-bind=none";
  }
  std::vector<std::string> all;
  std::istringstream stream(fmt::format("{} -n {}", line, ranks));
  for (std::string word; stream >> word;) all.push_back(word);
  all.push_back(own_path());
  all.insert(all.end(), words.begin(), words.end());
  std::vector<char*> pointers(all.size() + 1);
  std::ranges::transform(all, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(pointers.front(), pointers.data());
  fail("cannot start {}: {}; put it on the PATH, or launch this command with it yourself",
       all.front(), system_message());
}

int launcher_rank() {
  return number_from({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
                     launcher_size() > 1 ? number_from({"SLURM_PROCID"}, 0) : 0);
}

void check_world(int world_size) {
  if (launcher_size() != 0 && launcher_size() != world_size) {
    refuse(
        "the launcher started {} tasks, but MPI sees {}; use `srun --mpi=pmix`, or the mpirun "
        "that shardrun was built with",
        launcher_size(), world_size);
  }
}

std::optional<Screen> screen_of(int descriptor) {
  // mpirun gives its ranks a pseudo-terminal even when its own output goes to a file.
  std::string link = fmt::format("/proc/self/fd/{}", descriptor);
  if (is_set("OMPI_COMM_WORLD_SIZE"))
    link = fmt::format("/proc/{}/fd/{}", find_mpirun(), descriptor);
  std::error_code ignored;
  const std::string device = std::filesystem::read_symlink(link, ignored);
  if (!device.starts_with("/dev/pts/") && !device.starts_with("/dev/tty")) return std::nullopt;
  const int terminal = open(device.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC);
  winsize size{};
  ioctl(terminal, TIOCGWINSZ, &size);
  close(terminal);
  return size.ws_row > 0 && size.ws_col > 0 ? Screen{size.ws_row, size.ws_col} : Screen{};
}

}  // namespace shardrun::cli
