#include "io/chunked.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace shardrun::test::chunked_test {
namespace {

/// Each element holds its own number, and each chunk is an allocation of its own.
class NumberedChunks final : public Chunks {
 public:
  NumberedChunks(const Shape& shape, const Shape& chunk, bool swapped) {
    for (Index element = 0; element < element_count(shape); ++element) {
      Index number = 0;
      Index within = 0;
      Index stride = element_count(shape);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        stride /= shape[axis];
        const Index at = element / stride % shape[axis];
        number = number * ceil_div(shape[axis], chunk[axis]) + at / chunk[axis];
        within = within * chunk[axis] + at % chunk[axis];
      }
      if (number >= std::ssize(chunks_)) chunks_.resize(number + 1);
      chunks_[number].resize(element_count(chunk));
      const auto value = static_cast<std::uint32_t>(element);
      chunks_[number][within] = swapped ? __builtin_bswap32(value) : value;
    }
  }

  void locate(Index first, std::span<const std::byte*> addresses) const override {
    for (auto& address : addresses) address = std::as_bytes(std::span(chunks_.at(first++))).data();
  }
  void require_unchanged() const override {}

 private:
  std::vector<std::vector<std::uint32_t>> chunks_;
};

template <class T>
void expect_numbers(const Array& array, Range elements) {
  std::vector<T> expected(elements.size());
  std::iota(expected.begin(), expected.end(), elements.begin);
  std::vector<T> scratch;
  ASSERT_TRUE(std::ranges::equal(array.elements(elements, scratch), expected))
      << elements.begin << " to " << elements.end;
}

TEST(Chunks, GiveAnyRunOfElementsInOrder) {
  std::mt19937_64 random(1);
  const auto up_to = [&](Index most) { return 1 + static_cast<Index>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(up_to(4));
    Shape chunk;
    for (Index& length : shape) {
      length = up_to(std::array{20'000, 300, 25, 9}[shape.size() - 1]);
      chunk.push_back(std::array{length, up_to(4), up_to(length + 2)}[up_to(3) - 1]);
    }
    SCOPED_TRACE(format_shape(shape) + " in " + format_shape(chunk));
    Layout layout = Layout::packed(kDType<std::int32_t>, shape);
    layout.swapped = trial % 4 == 0;
    const Array array = chunked_array(
        "", layout, chunk, std::make_shared<NumberedChunks>(shape, chunk, layout.swapped));
    expect_numbers<double>(array, {0, array.size()});
    for (const Index most : {Index{3}, Index{40}, array.size()}) {
      const Index first = up_to(array.size()) - 1;
      expect_numbers<std::int32_t>(array, {first, std::min(first + up_to(most), array.size())});
    }
  }
}

}  // namespace
}  // namespace shardrun::test::chunked_test
