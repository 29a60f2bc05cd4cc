#include "comm/channel.hpp"

#include <algorithm>
#include <deque>
#include <new>
#include <utility>

#include "comm/backoff.hpp"
#include "runtime/scope_exit.hpp"
#include "shardrun/blocks.hpp"

namespace shardrun {
namespace {

constexpr int kDataTag = 1;
/// The length of a long message, whose pieces follow.
constexpr int kLengthTag = 2;
constexpr int kAlarmTag = 3;

/// From this size a send waits for its receiver, so that a rank that runs ahead cannot flood it.
constexpr Index kLeastSynchronous = 256;
constexpr Index kLongestShort = 64 * kKiB;
/// MPI's counts are 32-bit, and a piece that is discarded must find room.
constexpr Index kPieceBytes = 4 * kMiB;

/// An error that every rank of one channel is already throwing.
struct AgreedError : Error {
  AgreedError(const Channel* agreeing, const Error& error) : Error(error), channel(agreeing) {}
  const Channel* channel;
};

/// Unwinds a healthy rank to the scope in which another failed. It is no std::exception, so that a
/// job's own handlers let it pass.
struct Alarm {};

Error error_from(const std::exception_ptr& thrown, int rank) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return {error.status(), error.what(), error.cause() ? error.cause() : thrown};
  } catch (const std::bad_alloc&) {
    return {Status::Failure, fmt::format("rank {} ran out of memory; lower --memory", rank),
            thrown};
  } catch (const std::exception& other) {
    return {Status::Failure, other.what(), thrown};
  } catch (...) {
    return {Status::Failure, fmt::format("rank {} threw an unknown exception", rank), thrown};
  }
}

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

Channel::Channel(std::unique_ptr<Transport> transport)
    : transport_(std::move(transport)),
      rank_(transport_ ? transport_->rank() : 0),
      size_(transport_ ? transport_->size() : 1) {}

void Channel::post(std::span<const std::byte> bytes, int to, int tag) {
  const bool waits = tag == kLengthTag || bytes.size() >= kLeastSynchronous;
  sends_.push_back(transport_->send(bytes, to, tag, waits));
  ++balance_;
}

bool Channel::progress() {
  const bool has_moved =
      std::erase_if(sends_, [&](auto request) { return transport_->is_complete(request); }) > 0;
  is_busy_ = (is_busy_ || (has_moved && sends_long_)) && !sends_.empty();
  return sends_.empty();
}

void Channel::wait_until(const std::function<bool()>& is_done) {
  for (const Backoff backoff; !is_done(); backoff.pause(is_busy_)) {
    // Here and not after unwinding, which would free what is still being sent.
    if (!is_alarmed()) continue;
    agree_on_error(nullptr);
    unwind();
  }
}

/// The message has been posted, and its sender stays in MPI until it has gone.
void Channel::receive_into(std::span<std::byte> room, int from, int tag) {
  finish(*transport_, transport_->receive(room, from, tag));
  --balance_;
}

void Channel::receive(int from, const Allocate& allocate) {
  std::optional<Transport::Envelope> message;
  wait_until([&] {
    progress();
    message = transport_->probe(from, Transport::kAny);
    return message && message->tag != kAlarmTag;
  });
  Index length = message->bytes;
  if (message->tag == kLengthTag) receive_into(bytes_of(length), from, kLengthTag);
  std::span<std::byte> room;
  try {
    room = allocate(length);
  } catch (...) {
    agree_on_error(std::current_exception());
    unwind();
  }
  if (length == 0) receive_into({}, from, kDataTag);
  for_pieces({0, length}, kPieceBytes, [&](Range piece) {
    receive_into(room.subspan(piece.begin, piece.size()), from, kDataTag);
  });
}

void Channel::exchange(std::span<const std::byte> bytes, std::span<const int> to, int from,
                       const Allocate& allocate) {
  const Index length = std::ssize(bytes);
  sends_long_ = length > kLongestShort;
  sends_.reserve(to.size() * (2 + length / kPieceBytes));
  for (const int receiver : to) {
    if (sends_long_) post(std::as_bytes(std::span(&length, 1)), receiver, kLengthTag);
    if (length == 0) post({}, receiver, kDataTag);
    for_pieces({0, length}, kPieceBytes, [&](Range piece) {
      post(bytes.subspan(piece.begin, piece.size()), receiver, kDataTag);
    });
  }
  if (from != kNobody) receive(from, allocate);
  wait_until([&] { return progress(); });
}

/// By dissemination: after round k, a rank has heard from the 2ᵏ ranks before it.
double Channel::barrier(double value) {
  for (int stride = 1; stride < size_; stride *= 2) {
    const int to = (rank_ + stride) % size_;
    double other = 0;
    exchange(bytes_of(value), {&to, 1}, (rank_ + size_ - stride) % size_,
             [&](std::size_t /*bytes*/) { return bytes_of(other); });
    value = std::max(value, other);
  }
  ++stage_;
  return value;
}

void Channel::scope(const std::function<void()>& work) {
  scopes_.push_back(++stage_);
  const ScopeExit closer([&] { scopes_.pop_back(); });
  try {
    work();
    barrier();
    return;
  } catch (const AgreedError& error) {
    if (error.channel == this) throw;
    agree_on_error(std::current_exception());
  } catch (const Alarm&) {
    if (!verdict_) agree_on_error(nullptr);
  } catch (...) {
    agree_on_error(std::current_exception());
  }
  unwind();
}

bool Channel::is_alarmed() {
  while (const auto alarm = transport_->probe(Transport::kAny, kAlarmTag)) {
    Index stage = 0;
    receive_into(bytes_of(stage), alarm->from, kAlarmTag);
    alarm_stage_ = std::min(alarm_stage_, stage);
  }
  return alarm_stage_ <= stage_;
}

void Channel::poll() {
  if (size_ > 1 && is_alarmed()) throw Alarm{};
}

Index Channel::all_reduce(Index value, Transport::Reduction reduction,
                          const std::function<void()>& meanwhile) {
  const auto request = transport_->all_reduce(value, reduction);
  for (const Backoff backoff;; backoff.pause(is_busy_)) {
    meanwhile();
    if (transport_->is_complete(request)) return value;
  }
}

void Channel::discard_messages() {
  progress();
  is_alarmed();
  for (std::optional<Transport::Envelope> message;
       (message = transport_->probe(Transport::kAny, Transport::kAny)) &&
       message->tag != kAlarmTag;) {
    std::vector<std::byte> room(message->bytes);
    receive_into(room, message->from, message->tag);
  }
}

/// The error of the earliest stage counts, and among those the lowest rank's.
void Channel::agree_on_error(const std::exception_ptr& own) {
  if (own) {
    verdict_ = error_from(own, rank_);
    failed_stage_ = stage_;
    if (size_ == 1) return;
    alarm_stage_ = std::min(alarm_stage_, stage_);
  }
  std::deque<Index> alarms;
  const Index first =
      all_reduce(own ? stage_ * size_ + rank_ : kNever, Transport::Reduction::Min, [&] {
        discard_messages();
        if (!alarms.empty() && alarms.back() == alarm_stage_) return;
        alarms.push_back(alarm_stage_);
        for (int stride = 1; stride < size_; stride *= 2)
          post(bytes_of(alarms.back()), (rank_ + stride) % size_, kAlarmTag);
      });
  // Every rank is here now, and sends nothing more.
  while (all_reduce(balance_, Transport::Reduction::Sum, [&] { discard_messages(); }) != 0) {
  }
  for (const Backoff backoff; !progress();) backoff.pause();
  alarm_stage_ = kNever;

  const auto sender = static_cast<int>(first % size_);
  std::string text =
      rank_ == sender ? static_cast<char>(verdict_->status()) + std::string(verdict_->what()) : "";
  // This also keeps any rank from sending anew while another still discards.
  text.resize(all_reduce(std::ssize(text), Transport::Reduction::Max, [] {}));
  const auto request = transport_->broadcast(std::as_writable_bytes(std::span(text)), sender);
  for (const Backoff backoff; !transport_->is_complete(request);) backoff.pause();
  verdict_ =
      Error(static_cast<Status>(text.front()), text.substr(1), own ? verdict_->cause() : nullptr);
  failed_stage_ = first / size_;
}

void Channel::unwind() {
  // The failed rank never entered this scope, so no handler around it may see the error.
  if (scopes_.size() > 1 && scopes_.back() > failed_stage_) throw Alarm{};
  stage_ = failed_stage_ + 1;
  throw AgreedError(this, *std::exchange(verdict_, std::nullopt));
}

}  // namespace shardrun
