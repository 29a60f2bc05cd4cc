#include "shardrun/passes.hpp"

namespace shardrun {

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
