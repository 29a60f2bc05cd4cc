#include "shardrun/passes.hpp"

#include <array>
#include <cstring>

namespace shardrun {

void detail::write_through_root(Context& context, const std::string& name, Index offset,
                                std::span<const std::byte> bytes) {
  Team& team = context.team();
  if (team.is_root()) context.write(name, offset, bytes);
  // Short pieces travel together along the tree. The time of long ones is that of the root's link,
  // so they come one by one, and the root never holds them all.
  const Index most = std::min(context.resources().host_memory / 16 / team.size(), 64 * kKiB);
  const bool is_long = !team.is_root() && std::ssize(bytes) > most;
  const std::array<Index, 2> head{offset, is_long ? 1 : 0};
  std::vector<std::byte> packed(std::from_range, std::as_bytes(std::span(head)));
  if (!is_long && !team.is_root()) packed.append_range(bytes);
  const auto all = team.gather<std::byte>(packed);
  if (is_long) team.transfer(bytes, 0, Team::kNobody);
  for (int sender = 1; sender < std::ssize(all); ++sender) {
    std::array<Index, 2> theirs{};
    std::memcpy(theirs.data(), all[sender].data(), sizeof(theirs));
    if (theirs[1] == 0) {
      context.write(name, theirs[0], std::span(all[sender]).subspan(sizeof(theirs)));
    } else {
      context.write<std::byte>(name, theirs[0],
                               team.transfer<std::byte>({}, Team::kNobody, sender));
    }
  }
}

void write_copy(Context& context, const std::string& name, const Array& array) {
  // Whole rows, as a formula works them out.
  const Index row = array.shape().size() > 1 ? std::max<Index>(array.shape().back(), 1) : 1;
  const Blocks blocks{array.size(), round_up(512, row)};
  context.declare(name, array.dtype(), array.shape());
  context.begin_stage(name, static_cast<double>(context.shard(blocks).size()));
  map<std::byte>(context, blocks, name, array.dtype().bytes,
                 [&](Range block, int /*worker*/, std::span<std::byte> out) {
                   std::vector<std::byte> scratch;
                   std::copy_n(array.elements(block, scratch).begin(), out.size(), out.begin());
                   context.advance(static_cast<double>(block.size()));
                 });
}

}  // namespace shardrun
