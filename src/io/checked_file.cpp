#include "io/checked_file.hpp"

#include <atomic>

#include "io/records.hpp"
#include "io/shared_files.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

using RecordSum = std::uint32_t;

std::string sums_path(const CheckedFile& file) {
  return file.path + ".sums";
}

RecordSum sum_of_record(const CheckedFile& file, Index number, std::span<const std::byte> bytes) {
  return static_cast<RecordSum>(checksum(bytes, file.seed + number));
}

Mapping map_start(const std::string& path, Index bytes) {
  const File file = File::for_reading(path);
  if (file.size() < bytes) refuse_damaged(path);
  return {file, bytes};
}

class CheckedSource final : public Source {
 public:
  CheckedSource(CheckedFile file, Index count)
      : file_(std::move(file)),
        record_bytes_(file_.length * file_.dtype.bytes),
        records_(map_start(file_.path, count * record_bytes_)),
        sums_(map_start(sums_path(file_), count * kBytes<RecordSum>)),
        unchecked_(Array::over("", file_.dtype, {count * file_.length}, records_.bytes().data())),
        is_checked_(count) {}

  [[nodiscard]] const std::byte* view(Range elements) const override {
    check(elements);
    return records_.bytes().data() + elements.begin * file_.dtype.bytes;
  }
  void copy(Range elements, Destination destination) const override {
    check(elements);
    unchecked_.source().copy(elements, destination);
  }

 private:
  void check(Range elements) const {
    for (Index number = elements.begin / file_.length; number * file_.length < elements.end;
         ++number) {
      const std::atomic_ref is_checked(is_checked_.data()[number]);
      if (is_checked.load(std::memory_order_relaxed)) continue;
      if (sum_of_record(file_, number,
                        records_.bytes().subspan(number * record_bytes_, record_bytes_)) !=
          reinterpret_cast<const RecordSum*>(sums_.bytes().data())[number])
        refuse_damaged(fmt::format("{}, or {} beside it,", file_.path, sums_path(file_)));
      is_checked.store(true, std::memory_order_relaxed);
    }
  }

  CheckedFile file_;
  Index record_bytes_;
  Mapping records_;
  Mapping sums_;
  Array unchecked_;
  Buffer<bool> is_checked_;
};

}  // namespace

void refuse_damaged(const std::string& path) {
  refuse("{} is damaged; copy it again from where it came, or make it anew", path);
}

Array CheckedFile::open(Index count) const {
  return {path, dtype, {count, length}, std::make_shared<CheckedSource>(*this, count)};
}

void CheckedFile::write(Index first_record, std::span<const std::byte> records) const {
  const Index bytes = length * dtype.bytes;
  std::vector<RecordSum> sums(records.size() / bytes);
  for (Index i = 0; i < std::ssize(sums); ++i)
    sums[i] = sum_of_record(*this, first_record + i, records.subspan(i * bytes, bytes));
  const auto put = [](const std::string& to, Index offset, std::span<const std::byte> data) {
    File file = File::for_writing(to);
    file.write(offset, data);
    file.close();
  };
  put(path, first_record * bytes, records);
  put(sums_path(*this), first_record * kBytes<RecordSum>, std::as_bytes(std::span(sums)));
}

void CheckedFile::sync() const {
  sync_to_disk(path);
  sync_to_disk(sums_path(*this));
}

}  // namespace shardrun
