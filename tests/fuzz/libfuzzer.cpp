// For a long run with clang's libFuzzer. An input's first byte chooses the parser.
#include "fuzz/parsers.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace shardrun::test;
  static const Folder folder;
  if (size > 0) try_parser(folder, kParsers[data[0] % kParsers.size()], {data + 1, data + size});
  return 0;
}
