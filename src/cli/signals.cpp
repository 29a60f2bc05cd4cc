#include "cli/signals.hpp"

#include <fmt/format.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <thread>

#include "cli/launch.hpp"

namespace shardrun::cli {
namespace {

struct Ending {
  sem_t raised{};
  std::atomic<int> signal = 0;
  std::atomic<int> settled_status = -1;
  std::atomic<bool> can_stop = false;
  std::atomic<bool> stop = false;
  std::mutex mutex;
  std::string folder;
};

Ending& ending() {
  static auto* const state = new Ending;  // Never destroyed: its thread outlives main.
  return *state;
}

/// A handler may do very little, so it wakes a thread for the rest.
extern "C" void on_signal(int signal) {
  if (ending().settled_status >= 0) _exit(ending().settled_status);
  if (ending().can_stop && (signal == SIGUSR2 || signal == SIGTERM)) {
    ending().stop = true;
    return;
  }
  ending().signal = signal;
  sem_post(&ending().raised);
  if (signal != SIGBUS) return;
  while (true) pause();  // Returning would repeat the faulty read.
}

[[noreturn]] void end_when_raised() {
  while (sem_wait(&ending().raised) != 0) {
  }
  ending().mutex.lock();
  // The job may still be creating files.
  for (int attempt = 0; attempt < 10 && !ending().folder.empty(); ++attempt) {
    std::error_code error;
    std::filesystem::remove_all(ending().folder, error);
    if (!error) break;
  }
  if (ending().signal == SIGBUS) {
    fmt::print(stderr,
               "shardrun: error: an input file shrank or became unreadable during the run; "
               "leave the inputs unchanged and run again\n");
  } else if (launcher_rank() == 0) {
    fmt::print(stderr, "shardrun: error: stopped by signal {}\n", ending().signal.load());
  }
  _exit(1);
}

}  // namespace

void handle_signals(bool can_stop) {
  ending().can_stop = can_stop;
  sem_init(&ending().raised, 0, 0);
  std::thread(end_when_raised).detach();
  for (const int signal : {SIGINT, SIGTERM, SIGUSR2, SIGHUP, SIGBUS}) {
    // nohup has ignored SIGHUP, and that must stay.
    if (std::signal(signal, on_signal) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
  }
  // Then the write fails with an error, and the usual clean-up follows.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

const std::atomic<bool>* stop_request() {
  return &ending().stop;
}

int settle_status(int status) {
  ending().settled_status = status;
  return status;
}

void remove_on_signal(const std::string& folder) {
  const std::scoped_lock lock(ending().mutex);
  ending().folder = folder;
}

}  // namespace shardrun::cli
