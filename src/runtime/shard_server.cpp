#include "runtime/shard_server.hpp"

#include "comm/backoff.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun {
namespace {

constexpr int kQuestionTag = 11;
constexpr int kElementsTag = 12;
/// In place of the elements, the message of the error that reading them gave.
constexpr int kExcuseTag = 13;

struct Question {
  Index offer;
  Range elements;
};

std::unique_ptr<Transport> transport_for_threads(Team& team) {
  if (!mpi().allows_threads())
    refuse("sharded arrays need MPI_THREAD_SERIALIZED; ask MPI_Init_thread for it");
  return team.split(team.size());
}

}  // namespace

ShardServer::ShardServer(Team& team)
    : transport_(transport_for_threads(team)),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

Index ShardServer::offer(const std::shared_ptr<const Array>& array) {
  const std::scoped_lock lock(mutex_);
  offers_[offer_count_] = array;
  return offer_count_++;
}

void ShardServer::fetch(int rank, Index offer, Range elements, std::span<std::byte> to) {
  const std::scoped_lock lock(fetch_mutex_);
  if (!is_in_call_) refuse("only a call in its own session can read the other ranks' rows");
  const Question question{offer, elements};
  finish(*transport_,
         transport_->send(std::as_bytes(std::span(&question, 1)), rank, kQuestionTag, false));
  for (const Backoff backoff; !transport_->probe(rank, kElementsTag); backoff.pause()) {
    const auto excuse = transport_->probe(rank, kExcuseTag);
    if (!excuse) continue;
    std::string text(excuse->bytes, '\0');
    finish(*transport_,
           transport_->receive(std::as_writable_bytes(std::span(text)), rank, kExcuseTag));
    fail("rank {} could not read its rows: {}", rank, text);
  }
  finish(*transport_, transport_->receive(to, rank, kElementsTag));
}

void ShardServer::begin_call() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(offers_, [](const auto& offer) { return offer.second.expired(); });
  ++calls_;
  is_in_call_ = serves_ = true;
  woken_.notify_one();
}

void ShardServer::end_call() {
  {
    const std::scoped_lock lock(fetch_mutex_);
    is_in_call_ = false;
  }
  // After this no rank is fetching, and none will start.
  Index nothing = 0;
  const auto barrier = transport_->all_reduce(nothing, Transport::Reduction::Max);
  for (const Backoff backoff; !transport_->is_complete(barrier);) backoff.pause();
  const std::scoped_lock lock(mutex_);
  serves_ = false;
}

void ShardServer::serve(const std::stop_token& stop) {
  // Questions come in bursts. Between those it sleeps, to leave its core to the job.
  constexpr double kBurstSeconds = 1e-3;
  std::optional<Stopwatch> since_answer;
  for (std::unique_lock lock(mutex_); woken_.wait(lock, stop, [&] { return serves_; });) {
    if (const auto question = transport_->probe(Transport::kAny, kQuestionTag)) {
      answer(question->from);
      since_answer.emplace();
    }
    lock.unlock();
    if (since_answer && since_answer->seconds() < kBurstSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    lock.lock();
  }
}

void ShardServer::answer(int rank) {
  Question question{};
  finish(*transport_,
         transport_->receive(std::as_writable_bytes(std::span(&question, 1)), rank, kQuestionTag));
  const auto send = [&](std::span<const std::byte> bytes, int tag) {
    finish(*transport_, transport_->send(bytes, rank, tag, false));
  };
  try {
    const auto array = offers_[question.offer].lock();
    if (!array) fail("it has let go of them");
    std::vector<std::byte> scratch;
    send(array->elements(question.elements, scratch), kElementsTag);
  } catch (const std::exception& error) {
    send(std::as_bytes(std::span(std::string_view(error.what()))), kExcuseTag);
  } catch (...) {
    send(std::as_bytes(std::span(std::string_view("an unknown exception"))), kExcuseTag);
  }
}

}  // namespace shardrun
