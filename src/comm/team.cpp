#include "shardrun/team.hpp"

#include <algorithm>
#include <chrono>
#include <new>
#include <numeric>
#include <thread>

#include "comm/mpi_turn.hpp"
#include "shardrun/blocks.hpp"

namespace shardrun {
namespace {

constexpr int kDataTag = 1;
constexpr int kAlarmTag = 2;
// MPI counts are 32-bit.
constexpr std::size_t kLargestMessage = std::size_t{1} << 30U;

/// An error that every rank of one team is already throwing.
struct AgreedError : Error {
  AgreedError(const Team* agreeing, Status status, const std::string& message)
      : Error(status, message), team(agreeing) {}
  const Team* team;
};

/// Unwinds a healthy rank to the roll call, where it learns what went wrong elsewhere.
/// It is no std::exception, so that a job's own handlers let it pass.
struct Alarm {};

/// MPI's own wait spins. This one sleeps, for longer as the wait goes on.
void sleep_until_done(MPI_Request& request) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0;;) {
    in_turn(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 1ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 1ms));
    }
  }
}

/// For transfers, which need both ends awake; it yields in case they share a core.
void wait_for_all(std::vector<MPI_Request>& requests) {
  for (int done = 0; done == 0; std::this_thread::yield()) {
    in_turn(MPI_Testall, static_cast<int>(requests.size()), requests.data(), &done,
            MPI_STATUSES_IGNORE);
  }
  requests.clear();
}

template <class Byte, class Start>
void for_messages(std::span<Byte> bytes, const Start& start) {
  for (std::size_t at = 0; at < bytes.size(); at += kLargestMessage) {
    start(&bytes[at], static_cast<int>(std::min(kLargestMessage, bytes.size() - at)));
  }
}

void broadcast_from(int sender, std::span<std::byte> bytes, MPI_Comm communicator) {
  std::vector<MPI_Request> requests;
  for_messages(bytes, [&](std::byte* data, int count) {
    in_turn(MPI_Ibcast, data, count, MPI_BYTE, sender, communicator, &requests.emplace_back());
  });
  wait_for_all(requests);
}

void broadcast_from(int sender, std::string& text, MPI_Comm communicator) {
  std::uint64_t length = text.size();
  broadcast_from(sender, std::as_writable_bytes(std::span(&length, 1)), communicator);
  text.resize(length);
  broadcast_from(sender, std::as_writable_bytes(std::span(text)), communicator);
}

template <class T>
T all_reduce(T value, MPI_Datatype type, MPI_Op operation, MPI_Comm communicator) {
  std::vector<MPI_Request> request(1);
  in_turn(MPI_Iallreduce, MPI_IN_PLACE, &value, 1, type, operation, communicator, request.data());
  sleep_until_done(request.front());
  return value;
}

}  // namespace

Team::Team(MPI_Comm communicator) {
  if (communicator == MPI_COMM_NULL) return;
  in_turn(MPI_Comm_dup, communicator, &communicator_);
  in_turn(MPI_Comm_set_errhandler, communicator_, MPI_ERRORS_ARE_FATAL);
  in_turn(MPI_Comm_rank, communicator_, &rank_);
  in_turn(MPI_Comm_size, communicator_, &size_);
}

Team::~Team() {
  if (communicator_ != MPI_COMM_NULL) in_turn(MPI_Comm_free, &communicator_);
}

Team::Timer::Timer(Team& team) : team_(team) {
  ++team_.timers_;
}

Team::Timer::~Timer() {
  if (--team_.timers_ > 0 || team_.size_ == 1) return;
  team_.merge_seconds_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Team::on_first(int count, const std::function<void(Team&)>& work) {
  if (count == size_) return together([&] { work(*this); });
  roll_call();
  MPI_Comm part = MPI_COMM_NULL;
  in_turn(MPI_Comm_split, communicator_, rank_ < count ? 0 : MPI_UNDEFINED, rank_, &part);
  together([&] {
    if (part == MPI_COMM_NULL) return;
    Team some(part);
    in_turn(MPI_Comm_free, &part);
    some.together([&] { work(some); });
  });
}

void Team::together(const std::function<void()>& work) {
  try {
    work();
  } catch (const AgreedError& error) {
    if (error.team == this) throw;
    answer_roll_call(&error);
  } catch (const Alarm&) {  // NOLINT(bugprone-empty-catch): the roll call below has the cause
  } catch (const Error& error) {
    answer_roll_call(&error);
  } catch (const std::bad_alloc&) {
    const Error error(Status::Failure,
                      fmt::format("rank {} ran out of memory; lower --memory", rank_));
    answer_roll_call(&error);
  } catch (const std::exception& other) {
    const Error error(Status::Failure, other.what());
    answer_roll_call(&error);
  }
  roll_call();
}

void Team::poll() {
  if (size_ == 1) return;
  int raised = 0;
  in_turn(MPI_Iprobe, MPI_ANY_SOURCE, kAlarmTag, communicator_, &raised, MPI_STATUS_IGNORE);
  if (raised != 0) throw Alarm{};
}

void Team::roll_call() {
  const Timer timer(*this);
  answer_roll_call(nullptr);
}

void Team::answer_roll_call(const Error* own) {
  const bool failed = own != nullptr;
  if (size_ == 1) {
    if (failed) throw AgreedError(this, own->status(), own->what());
    return;
  }
  std::vector<MPI_Request> alarms;
  for (int other = 0; failed && other < size_; ++other) {
    in_turn(MPI_Isend, nullptr, 0, MPI_BYTE, other, kAlarmTag, communicator_,
            &alarms.emplace_back());
  }
  const int first = all_reduce(failed ? rank_ : size_, MPI_INT, MPI_MIN, communicator_);
  if (first == size_) return;

  // Take every alarm, so that the team can run another job.
  for (int left = all_reduce(failed ? 1 : 0, MPI_INT, MPI_SUM, communicator_); left > 0; --left) {
    in_turn(MPI_Irecv, nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, kAlarmTag, communicator_,
            &alarms.emplace_back());
  }
  wait_for_all(alarms);
  all_reduce(0, MPI_INT, MPI_SUM, communicator_);
  std::string verdict = failed ? static_cast<char>(own->status()) + std::string(own->what()) : "";
  broadcast_from(first, verdict, communicator_);
  throw AgreedError(this, static_cast<Status>(verdict.front()), verdict.substr(1));
}

void Team::broadcast(std::string& text) {
  if (size_ == 1) return;
  const Timer timer(*this);
  roll_call();
  broadcast_from(0, text, communicator_);
}

void Team::broadcast_bytes(std::span<std::byte> bytes) {
  if (size_ == 1) return;
  const Timer timer(*this);
  roll_call();
  broadcast_from(0, bytes, communicator_);
}

double Team::max(double value) {
  if (size_ == 1) return value;
  const Timer timer(*this);
  roll_call();
  return all_reduce(value, MPI_DOUBLE, MPI_MAX, communicator_);
}

void Team::sum(std::span<double> values) {
  if (size_ == 1) return;
  const Timer timer(*this);
  roll_call();
  // In pieces, so that MPI's own buffers stay small and in the cache.
  for_pieces({0, std::ssize(values)}, 64 * kKiB, [&](Range piece) {
    double* data = &values[piece.begin];
    std::vector<MPI_Request> request(1);
    in_turn(MPI_Ireduce, is_root() ? MPI_IN_PLACE : data, is_root() ? data : nullptr,
            static_cast<int>(piece.size()), MPI_DOUBLE, MPI_SUM, 0, communicator_, request.data());
    wait_for_all(request);
  });
}

void Team::transfer_bytes(std::span<const std::byte> bytes, int to, const std::vector<int>& from,
                          const Allocate& allocate) {
  if (size_ == 1) return;
  const Timer timer(*this);
  roll_call();
  const std::uint64_t length = bytes.size();
  std::vector<std::uint64_t> lengths(from.size());
  std::vector<MPI_Request> requests;
  if (to != kNobody) {
    in_turn(MPI_Isend, &length, 1, MPI_UINT64_T, to, kDataTag, communicator_,
            &requests.emplace_back());
  }
  for (std::size_t i = 0; i < from.size(); ++i) {
    in_turn(MPI_Irecv, &lengths[i], 1, MPI_UINT64_T, from[i], kDataTag, communicator_,
            &requests.emplace_back());
  }
  wait_for_all(requests);

  std::vector<std::span<std::byte>> buffers(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) buffers[i] = allocate(i, lengths[i]);
  roll_call();  // An allocation may have failed.

  for_messages(to == kNobody ? bytes.first(0) : bytes, [&](const std::byte* data, int count) {
    in_turn(MPI_Isend, data, count, MPI_BYTE, to, kDataTag, communicator_,
            &requests.emplace_back());
  });
  for (std::size_t i = 0; i < from.size(); ++i) {
    for_messages(buffers[i], [&](std::byte* data, int count) {
      in_turn(MPI_Irecv, data, count, MPI_BYTE, from[i], kDataTag, communicator_,
              &requests.emplace_back());
    });
  }
  wait_for_all(requests);
}

std::vector<int> Team::others_for_root() const {
  std::vector<int> others(is_root() ? size_ - 1 : 0);
  std::iota(others.begin(), others.end(), 1);
  return others;
}

std::vector<std::string> Team::all_gather(const std::string& text) {
  std::string joined;
  for (const auto& part : gather<char>(text)) {
    joined += fmt::format("{} ", part.size()).append(part.begin(), part.end());
  }
  broadcast(joined);
  std::vector<std::string> texts;
  for (std::size_t at = 0; at < joined.size(); at += texts.back().size()) {
    const std::size_t blank = joined.find(' ', at);
    texts.push_back(joined.substr(blank + 1, std::stoul(joined.substr(at, blank - at))));
    at = blank + 1;
  }
  return texts;
}

void Team::for_tree_rounds(const std::function<void(int, int)>& step) const {
  for (int stride = 1; stride < size_; stride *= 2) {
    const int place = rank_ % (2 * stride);
    step(place == stride ? rank_ - stride : kNobody,
         place == 0 && rank_ + stride < size_ ? rank_ + stride : kNobody);
  }
}

}  // namespace shardrun
