#include "cli/signals.hpp"

#include <fmt/format.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>

#include "cli/launcher.hpp"
#include "io/text.hpp"

namespace shardrun::cli {
namespace {

struct Ending {
  sem_t raised{};
  std::atomic<int> signal = 0;
  std::atomic<const void*> fault = nullptr;
  /// Set before the handlers are.
  pid_t mpirun = 0;
  std::atomic<int> settled_status = -1;
  std::atomic<bool> can_stop = false;
  std::atomic<bool> stop = false;
  std::atomic<bool> is_interrupted = false;
  std::mutex mutex;
  std::string folder;
};

Ending& ending() {
  static auto* const state = new Ending;  // Never destroyed: its thread outlives main.
  return *state;
}

/// A handler may do very little, so it wakes a thread for the rest.
extern "C" void on_signal(int signal, siginfo_t* origin, void* /*context*/) {
  if (ending().settled_status >= 0) {
    // To the launcher, leaving before MPI has ended is a failure, whatever the status.
    if (signal == SIGUSR2) return;
    _exit(ending().settled_status);
  }
  if (ending().can_stop && signal == SIGINT && !ending().is_interrupted.exchange(true)) {
    ending().stop = true;
    return;
  }
  if (ending().can_stop && (signal == SIGUSR2 || signal == SIGTERM)) {
    ending().stop = true;
    if (signal == SIGUSR2 || ending().mpirun == 0 || origin->si_pid != ending().mpirun) return;
  }
  if (signal == SIGBUS) ending().fault = origin->si_addr;
  ending().signal = signal;
  sem_post(&ending().raised);
  if (signal != SIGBUS) return;
  while (true) pause();  // Returning would repeat the faulty read.
}

std::string file_mapped_at(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    const auto at = reinterpret_cast<std::uintptr_t>(address);
    if (begin <= at && at < end && line.find('/') != std::string::npos)
      return line.substr(line.find('/'));
  }
  return "an input file";
}

[[noreturn]] void end_when_raised() {
  using namespace std::chrono_literals;
  while (sem_wait(&ending().raised) != 0) {
  }
  // mpirun kills its ranks a second after its SIGTERM. Most of that may go on saving.
  if (ending().stop && ending().signal == SIGTERM) std::this_thread::sleep_for(700ms);
  if (ending().settled_status >= 0) _exit(ending().settled_status);
  ending().mutex.lock();
  // Of the ranks that get here, the one that takes the folder away speaks for all.
  const std::string taken = ending().folder + "-ended";
  const bool speaks = ending().folder.empty() ? own_tasks().rank == 0 || ending().fault != nullptr
                                              : rename(ending().folder.c_str(), taken.c_str()) == 0;
  if (speaks && ending().fault != nullptr) {
    fmt::print(stderr,
               "shardrun: error: {} shrank or became unreadable during the run; leave the inputs "
               "unchanged and run again\n",
               printable(file_mapped_at(ending().fault)));
  } else if (speaks) {
    fmt::print(stderr, "shardrun: error: stopped by signal {}\n", ending().signal.load());
  }
  // Every rank helps, since the launcher may kill the others once one has left.
  for (int attempt = 0; attempt < 10 && !ending().folder.empty(); ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(taken, error);
    if (!error) break;
  }
  if (!speaks) std::this_thread::sleep_for(100ms);
  _exit(1);
}

}  // namespace

void handle_signals(bool can_stop) {
  ending().can_stop = can_stop;
  own_tasks();  // Before a signal's thread may need it.
  ending().mpirun = can_stop ? find_mpirun() : 0;
  sem_init(&ending().raised, 0, 0);
  std::thread(end_when_raised).detach();
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR2, SIGHUP, SIGBUS}) {
    struct sigaction earlier{};
    sigaction(signal, nullptr, &earlier);
    // nohup has ignored SIGHUP, and that must stay.
    if (signal != SIGHUP || earlier.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  // Then the write fails with an error, and the usual clean-up follows.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void yield_to_signal() {
  while (ending().signal != 0 && (!ending().stop || ending().signal == SIGINT)) pause();
}

const std::atomic<bool>* stop_request() {
  return &ending().stop;
}

int settle_status(int status) {
  ending().settled_status = status;
  return status;
}

void remove_unfinished_folder() {
  const std::scoped_lock lock(ending().mutex);
  std::error_code ignored;
  std::filesystem::remove_all(ending().folder, ignored);
}

void remove_on_signal(const std::string& folder) {
  const std::scoped_lock lock(ending().mutex);
  ending().folder = folder;
}

}  // namespace shardrun::cli
