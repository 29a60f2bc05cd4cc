#include "cli/launch.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <thread>

#include "io/file.hpp"
#include "runtime/host.hpp"
#include "shardrun/error.hpp"

namespace shardrun::cli {
namespace {

bool is_set(const char* name) {
  return std::getenv(name) != nullptr;
}

Index ranks_on_host() {
  return number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
}

/// MPI would try to reach the mpirun of an outer launch.
void forget_outer_mpirun() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    for (const char* prefix :
         {"OMPI_COMM_WORLD_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix"}) {
      if (text.starts_with(prefix)) names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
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
  const pid_t mpirun = is_bound && own_tasks().count <= 2 ? find_mpirun() : 0;
  cpu_set_t cores;
  if (mpirun != 0 && sched_getaffinity(mpirun, sizeof(cores), &cores) == 0) {
    sched_setaffinity(0, sizeof(cores), &cores);
  }
}

}  // namespace

Launch::Launch(double rank_timeout) {
  const Tasks& tasks = own_tasks();
  if (tasks.launcher == Launcher::OpenMpi) undo_default_binding();
  if (!tasks.joins) return;
  if (tasks.launcher == Launcher::Slurm && is_set("OMPI_COMM_WORLD_SIZE")) forget_outer_mpirun();
  if (tasks.launcher == Launcher::OpenMpi && ranks_on_host() == tasks.count) {
    // One host needs no fabric, and probing for one is most of MPI's start-up time.
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "^ofi,openib,uct,usnic", 0);
  }
  // After a crash, Open MPI's own handler can hang, and the job with it.
  setenv("OMPI_MCA_opal_signal", "", 0);
  watchdog_.emplace(rank_timeout);
  world_ = mpi().initialise();
  watchdog_->join_ring(*world_);
}

Launch::~Launch() {
  if (!watchdog_) return;
  watchdog_->leave_ring();
  world_.reset();
  mpi().finalise();
}

std::string binding_advice() {
  // Open MPI 5 does not tell a rank whether the user chose its binding, so that stays as it is.
  const pid_t mpirun = is_set("PRTE_LAUNCHED") ? find_mpirun() : 0;
  cpu_set_t own;
  cpu_set_t all;
  if (mpirun == 0 || sched_getaffinity(0, sizeof(own), &own) != 0 ||
      sched_getaffinity(mpirun, sizeof(all), &all) != 0 ||
      2 * ranks_on_host() * CPU_COUNT(&own) > CPU_COUNT(&all))
    return "";
  return fmt::format(
      "mpirun bound this rank to {} of {} cores; give it --bind-to none to use them all",
      CPU_COUNT(&own), CPU_COUNT(&all));
}

void discard_standard_input() {
  std::thread([] {
    std::array<char, 64 * kKiB> unused{};
    while (read(STDIN_FILENO, unused.data(), unused.size()) > 0) {
    }
  }).detach();
}

std::string srun_with(const std::string& plugin) {
  return fmt::format("srun --mpi={} --kill-on-bad-exit=1", plugin);
}

std::string own_path() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

void relaunch(int ranks, const std::vector<std::string>& words) {
  std::string line = "mpirun --oversubscribe --bind-to none";
  if (is_set("SLURM_JOB_ID")) {
    line = srun_with(is_set("SLURM_MPI_TYPE") ? std::getenv("SLURM_MPI_TYPE") : "pmix");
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

void check_world(int world_size) {
  const Tasks& tasks = own_tasks();
  if (tasks.count > 0 ? tasks.count != world_size : tasks.are_several && world_size == 1) {
    refuse(
        "the launcher started {} tasks, but MPI sees {}; use `srun --mpi=pmix`, or the mpirun "
        "that shardrun was built with",
        tasks.count > 0 ? std::to_string(tasks.count) : "its", world_size);
  }
}

std::optional<Screen> screen_of(int descriptor) {
  // mpirun gives its ranks a pseudo-terminal even when its own output goes to a file.
  std::string link = fmt::format("/proc/self/fd/{}", descriptor);
  if (own_tasks().launcher == Launcher::OpenMpi)
    link = fmt::format("/proc/{}/fd/{}", find_mpirun(), descriptor);
  // So does `srun -u`, but only with --pty is it the task's controlling terminal.
  if (own_tasks().launcher == Launcher::Slurm && tcgetsid(descriptor) < 0) return std::nullopt;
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
