// A short, seeded run of the fuzzer. It finds most under ASan and UBSan.
#include "fuzz/parsers.hpp"

#include <gmock/gmock.h>
#include <zip.h>

#include <fstream>
#include <random>

namespace shardrun::test::parsers_test {
namespace {

std::string npz_of(const Folder& folder, const std::string& member, int method) {
  zip_t* archive = zip_open(folder.path("seed.zip").c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  zip_file_add(archive, "x.npy", zip_source_buffer(archive, member.data(), member.size(), 0), 0);
  zip_set_file_compression(archive, 0, method, 0);
  zip_file_set_mtime(archive, 0, 1'000'000'000, 0);
  zip_close(archive);
  return folder.read("seed.zip");
}

std::vector<std::pair<std::string, std::string>> seeds(const Folder& folder) {
  const std::string array = npy(">f4", "(2, 3)", std::string(24, 'a'), true);
  const std::string json = R"({"x":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}})";
  RecordWriter writer(folder.path("log"));
  writer.append({"state x", 3, std::as_bytes(std::span(json))});
  writer.sync();
  return {{"a.npy", array},
          {"a.npz", npz_of(folder, array, ZIP_CM_STORE)},
          {"a.npz", npz_of(folder, array, ZIP_CM_DEFLATE)},
          {"a.safetensors", bytes_of<Index>({std::ssize(json)}) + json + "12345678"},
          {"a.fvecs", bytes_of<int>({2, 5, 6, 2, 7, 8})},
          {"a.i8bin", bytes_of<int>({2, 4, 7, 8})},
          {"a.csv", "Run 7\n\"x\";y\r\n1,5;-2e3\n# note\n3;True\n;\n"},
          {"a.csv", ",0,1\n0,1.0,\n1,2.5,NA\n"},
          {"a.csv:v", "t,v\n\"a\nb\",\"[1, 2e1]\"\nc,[3 4]\n"},
          {"a.vec", "2 3\n\" 1 2 3 \nthe 4 5.5 6\n"},
          {"a.jsonl:v", "{\"v\": [1, null]}\n\n{\"t\": 1, \"v\": [2.5, 3]}\n"},
          {"location", "header=1:transpose:stack:t.csv:0-1"},
          {"a.csv", "7\n-12\n"},
          {"table", "id,w\n18446744073709551615,0.5\n2,1\n"},
          {"names", "Zoë\r\n\nbob\n"},
          {"records", folder.read("log")},
          {"condition", "x >= -1.5e3"},
          {"condition", "z!=18446744073709551615"},
          {"option", "1.25 GiB"},
          {"option", "5e6"},
          {"request", "[[1, 2], [3e1, 4]]"}};
}

void mutate(std::string& bytes, std::mt19937_64& random) {
  static const std::vector<std::string> tokens{"\xff\xff\xff\x7f",
                                               "\xff\xff\xff\xff",
                                               std::string(4, '\0'),
                                               "99999999999999999999",
                                               "4294967296",
                                               "-",
                                               "0",
                                               ",",
                                               ";",
                                               "\"",
                                               "\n",
                                               "\t",
                                               " ",
                                               "e999",
                                               "nan",
                                               "(",
                                               ")",
                                               "[",
                                               "]",
                                               "'",
                                               ".",
                                               "\xC2"};
  const std::size_t at = random() % (bytes.size() + 1);
  const std::string& token = tokens[random() % tokens.size()];
  switch (random() % 6) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, random() % 8);
      break;
    case 2:
      bytes.insert(at, token);
      break;
    case 3:
      bytes.replace(at, token.size(), token);
      break;
    case 4:
      bytes.insert(at, bytes.substr(random() % (bytes.size() + 1), 16));
      break;
    default:
      bytes.replace(at, 1, 1, static_cast<char>(random()));
  }
}

TEST(Parsers, AcceptOrRefuseMutatedInput) {
  const Folder folder;
  std::mt19937_64 random(1);
  int count = 0;
  for (const auto& [parser, seed] : seeds(folder)) {
    ASSERT_TRUE(try_parser(folder, parser, seed)) << parser;
    if (const char* corpus = std::getenv("SHARDRUN_FUZZ_CORPUS"))
      std::ofstream(fmt::format("{}/{}", corpus, ++count))
          << static_cast<char>(std::ranges::find(kParsers, parser) - kParsers.begin()) << seed;
    for (int round = 0; round < 600; ++round) {
      std::string bytes = seed;
      for (auto changes = 1 + random() % 3; changes > 0; --changes) mutate(bytes, random);
      ASSERT_NO_THROW(try_parser(folder, parser, bytes))
          << parser << ": " << testing::PrintToString(bytes);
    }
  }
}

}  // namespace
}  // namespace shardrun::test::parsers_test
