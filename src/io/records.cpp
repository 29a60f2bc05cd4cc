#include "io/records.hpp"

#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cstring>

#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr std::uint64_t kVersion = 2;
/// "SHARDRUN", and the version.
constexpr std::array<std::uint64_t, 2> kStart{0x4E55524452414853, kVersion};
/// Records start at multiples of this, so their data can be read in place.
constexpr Index kAlignment = 16;

struct Head {
  std::uint64_t sum;
  Index number;
  Index name_bytes;
  Index data_bytes;
};

std::uint64_t sum_of(const Record& record) {
  return checksum(record.data, checksum(std::as_bytes(std::span(record.name)), record.number));
}

File fresh_file(const std::string& path) {
  unlink(path.c_str());
  return File::for_writing(path);
}

}  // namespace

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

RecordWriter::RecordWriter(const std::string& path)
    : file_(fresh_file(path)), length_(sizeof(kStart)) {
  file_.write(0, std::as_bytes(std::span(kStart)));
}

void RecordWriter::append(const Record& record) {
  const Head head{sum_of(record), record.number, std::ssize(record.name), std::ssize(record.data)};
  std::string start(reinterpret_cast<const char*>(&head), sizeof(head));
  start += record.name;
  start.resize(round_up(std::ssize(start), kAlignment));
  const std::array<std::byte, kAlignment> zeros{};
  const auto padding =
      std::span(zeros).first(round_up(head.data_bytes, kAlignment) - head.data_bytes);
  for (const auto part : {std::as_bytes(std::span(start)), record.data, padding}) {
    file_.write(length_, part);
    length_ += std::ssize(part);
  }
}

Index RecordWriter::sync() const {
  if (fsync(file_.descriptor()) != 0) fail("cannot write {}: {}", file_.name(), system_message());
  return length_;
}

std::vector<Record> read_records(const std::string& path, std::span<const std::byte> contents) {
  const auto damaged = [&] {
    refuse("the checkpoint file {} is damaged; remove its folder to start afresh", path);
  };
  const auto take = [&](Index bytes) {
    if (bytes < 0 || bytes > std::ssize(contents) ||
        round_up(bytes, kAlignment) > std::ssize(contents))
      damaged();
    const auto taken = contents.first(bytes);
    contents = contents.subspan(round_up(bytes, kAlignment));
    return taken;
  };
  std::array<std::uint64_t, 2> start{};
  std::memcpy(start.data(), take(sizeof(start)).data(), sizeof(start));
  if (start[0] != kStart[0]) damaged();
  if (start[1] < 1 || start[1] > kVersion) {
    refuse(
        "{} is a checkpoint of version {}, and this release reads up to {}; resume with the "
        "release that "
        "wrote it",
        path, start[1], kVersion);
  }
  std::vector<Record> records;
  while (!contents.empty()) {
    Head head{};
    std::memcpy(&head, take(sizeof(head)).data(), sizeof(head));
    const auto name = take(head.name_bytes);
    records.push_back({{reinterpret_cast<const char*>(name.data()), name.size()},
                       head.number,
                       take(head.data_bytes)});
    if (sum_of(records.back()) != head.sum) damaged();
  }
  return records;
}

}  // namespace shardrun
