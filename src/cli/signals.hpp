#pragma once

#include <atomic>
#include <string>

namespace shardrun::cli {

/// From now on, a signal that ends the process first removes the unfinished folder and says why.
/// But if the run `can_stop` at a checkpoint, SIGUSR2, SIGTERM and the first SIGINT only raise
/// `stop_request`.
void handle_signals(bool can_stop);

const std::atomic<bool>* stop_request();

/// Never returns if a signal is ending the process, whose clean-up may be what made the job fail.
void yield_to_signal();

/// The run is over, so a signal now only ends the process with `status`, which this returns.
/// mpirun sends one to the other ranks as soon as the first exits with a failure.
int settle_status(int status);

/// Names the unfinished folder; an empty path names none.
void remove_on_signal(const std::string& folder);
/// Removes it now, for a run that is being abandoned.
void remove_unfinished_folder();

}  // namespace shardrun::cli
