#pragma once

#include <atomic>
#include <string>

namespace shardrun::cli {

/// From now on, a signal that ends the process first removes the unfinished folder and says why.
/// But if the run `can_stop` at a checkpoint, SIGUSR2 and SIGTERM only raise `stop_request`.
void handle_signals(bool can_stop);

const std::atomic<bool>* stop_request();

/// Names that folder; an empty path names none.
void remove_on_signal(const std::string& folder);

}  // namespace shardrun::cli
