#include "shardrun/outputs.hpp"

#include <gtest/gtest.h>

namespace shardrun::test::outputs_test {
namespace {

TEST(MemoryOutputs, HoldZerosWhereNothingWasWritten) {
  const std::vector<std::byte> ones(100, std::byte{1});
  for (const Index size : {kKiB, 3 * kMiB, kFreshPagesBytes}) {
    // Each round gets the memory that the last one dirtied.
    for (const bool declares_first : {true, false, true}) {
      MemoryOutputs outputs;
      if (declares_first) outputs.declare("x", kDType<std::uint8_t>, {size});
      std::vector<std::byte> wanted(size);
      for (const Index first : {Index{200}, size / 2, Index{50}}) {
        outputs.write("x", first, ones);
        std::ranges::copy(ones, &wanted[first]);
      }
      outputs.declare("x", kDType<std::uint8_t>, {size});
      std::vector<std::byte> found(size);
      outputs.read("x").copy_to(std::span(found));
      EXPECT_TRUE(found == wanted) << size;
      std::fill_n(outputs.room_for("x", {0, size}), size, std::byte{7});
    }
  }
}

}  // namespace
}  // namespace shardrun::test::outputs_test
