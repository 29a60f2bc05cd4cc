#include "cli/launch.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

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

/// The nearest ancestor that is mpirun or its daemon; 0 if there is none.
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
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  started_ = true;
}

Launch::~Launch() {
  if (started_) MPI_Finalize();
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
