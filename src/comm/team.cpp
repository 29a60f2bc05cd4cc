#include "shardrun/team.hpp"

#include <algorithm>
#include <cstring>

#include "comm/backoff.hpp"
#include "comm/channel.hpp"
#include "shardrun/blocks.hpp"

namespace shardrun {
namespace {

/// Appends `bytes`, after their length.
void pack(std::span<const std::byte> bytes, std::vector<std::byte>& packed) {
  const std::uint64_t length = bytes.size();
  packed.append_range(std::as_bytes(std::span(&length, 1)));
  packed.append_range(bytes);
}

}  // namespace

Team::Team() : Team(std::unique_ptr<Transport>()) {}

Team::Team(std::span<const std::byte> communicator) : Team(mpi().connect(communicator)) {}

Team::Team(std::unique_ptr<Transport> transport)
    : channel_(std::make_unique<Channel>(std::move(transport))),
      rank_(channel_->rank()),
      size_(channel_->size()) {
  for_tree_rounds([&](int to, int from) {
    if (to != kNobody) parent_ = to;
    if (from != kNobody) children_.push_back(from);
  });
}

Team::~Team() = default;

Team::Timer::Timer(Team& team) : team_(team) {
  if (team_.timers_++ == 0 && team_.size_ > 1) start_ = std::chrono::steady_clock::now();
}

Team::Timer::~Timer() {
  if (--team_.timers_ > 0 || team_.size_ == 1) return;
  team_.merge_seconds_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

std::unique_ptr<Transport> Team::split(int count) {
  barrier();
  return channel_->transport().first(count);
}

void Team::on_first(int count, const std::function<void(Team&)>& work) {
  if (count == size_) return together([&] { work(*this); });
  auto part = split(count);
  together([&] {
    if (!part) return;
    Team some(std::move(part));
    some.together([&] { work(some); });
  });
}

void Team::together(const std::function<void()>& work) {
  channel_->scope(work);
}

bool Team::is_within_together() const {
  return channel_->is_in_scope();
}

void Team::poll() {
  channel_->poll();
}

double Team::max(double value) {
  const Timer timer(*this);
  return channel_->barrier(value);
}

void Team::broadcast_bytes(std::span<const std::byte> bytes, const Allocate& allocate) {
  if (size_ == 1) return;
  const Timer timer(*this);
  channel_->exchange({}, {}, parent_, [&](std::size_t length) {
    const auto room = allocate(length);
    bytes = room;
    return room;
  });
  // The last child has the most ranks below it.
  channel_->exchange(bytes, std::vector(children_.rbegin(), children_.rend()));
}

void Team::sum(std::span<double> values) {
  if (size_ == 1) return;
  const Timer timer(*this);
  barrier();
  // In pieces, so that MPI's own buffers stay small and in the cache.
  for_pieces({0, std::ssize(values)}, 64 * kKiB, [&](Range piece) {
    Transport& transport = channel_->transport();
    finish(transport, transport.sum(values.subspan(piece.begin, piece.size())));
  });
}

void Team::transfer_bytes(std::span<const std::byte> bytes, int to, int from,
                          const Allocate& allocate) {
  const Timer timer(*this);
  channel_->exchange(bytes, std::span(&to, to == kNobody ? 0 : 1), from, allocate);
}

void Team::gather_bytes(std::span<const std::byte> bytes, bool on_all,
                        const std::function<void(std::span<const std::byte>)>& take) {
  if (size_ == 1) return take(bytes);
  std::vector<std::byte> packed;
  pack(bytes, packed);
  reduce(packed, [](auto& into, const auto& other) { into.append_range(other); });
  if (on_all) broadcast(packed);
  if (!on_all && !is_root()) return;
  for (std::span rest(packed); !rest.empty();) {
    std::uint64_t length = 0;
    std::memcpy(&length, rest.data(), sizeof(length));
    take(rest.subspan(sizeof(length), length));
    rest = rest.subspan(sizeof(length) + length);
  }
}

std::vector<std::string> Team::all_gather(const std::string& text) {
  std::vector<std::string> texts;
  for (const auto& letters : all_gather<char>(text))
    texts.emplace_back(letters.begin(), letters.end());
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
