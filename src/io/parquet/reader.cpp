// Parquet columns of numbers, or of lists of one length. A row group is decoded into TMPDIR when it
// is first read, a few pages at a time, so a rank reads only its own and needs little memory.
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <parquet/api/reader.h>

#include <cmath>
#include <cstring>

#include "io/formats.hpp"
#include "io/store.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kBatchValues = 32 * kKiB;
constexpr Index kMostListValues = Index{1} << 24;
constexpr std::int32_t kMostFooterItems = 1 << 20;
constexpr std::int32_t kLongestFooterText = 64 * kMiB;

/// Arrow reports a damaged file by exceptions of its own.
template <class Work>
auto guarded(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    refuse("cannot read {} as Parquet: {}; copy or save it again", name,
           std::string_view(error.what()).substr(0, 200));
  }
}

struct ParquetFile {
  explicit ParquetFile(const std::string& path)
      : mapping(std::make_shared<const Mapping>(File::for_reading(path))) {
    parquet::ReaderProperties properties;
    properties.set_page_checksum_verification(true);
    properties.set_thrift_container_size_limit(kMostFooterItems);
    properties.set_thrift_string_size_limit(kLongestFooterText);
    reader = parquet::ParquetFileReader::Open(
        std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(mapping->text())),
        properties);
    metadata = reader->metadata();
  }

  [[nodiscard]] const parquet::ColumnDescriptor& column(int number) const {
    return *metadata->schema()->Column(number);
  }
  /// A list's values go by the list's name, and a structure's members by their whole path.
  [[nodiscard]] std::string name_of(int number) const {
    const auto* root = metadata->schema()->GetColumnRoot(number);
    return root->logical_type()->is_list() ? root->name() : column(number).path()->ToDotString();
  }

  std::shared_ptr<const Mapping> mapping;
  std::unique_ptr<parquet::ParquetFileReader> reader;
  std::shared_ptr<parquet::FileMetaData> metadata;
};

/// Calls `visit(values, definition_levels, repetition_levels)` for batches of a row group's column.
/// The values leave out the nulls.
template <class Type, class Visit>
void for_batches(const ParquetFile& file, int group, int number, const Visit& visit) {
  using Stored = Type::c_type;
  const auto row_group = file.reader->RowGroup(group);
  const auto column =
      std::static_pointer_cast<parquet::TypedColumnReader<Type>>(row_group->Column(number));
  const Index room =
      std::clamp<Index>(row_group->metadata()->ColumnChunk(number)->num_values(), 1, kBatchValues);
  const auto values = std::make_unique_for_overwrite<Stored[]>(room);
  std::vector<std::int16_t> definitions(room);
  std::vector<std::int16_t> repetitions(room);
  while (column->HasNext()) {
    std::int64_t present = 0;
    const auto count =
        column->ReadBatch(room, definitions.data(), repetitions.data(), values.get(), &present);
    if (count <= 0) throw parquet::ParquetException("a page holds no values");
    visit(std::span<const Stored>(values.get(), present), std::span(definitions).first(count),
          std::span(repetitions).first(count));
  }
}

class NumberColumn {
 public:
  NumberColumn(std::shared_ptr<const ParquetFile> file, int number, std::string name)
      : file_(std::move(file)), number_(number), name_(std::move(name)), dtype_(stored_type()) {
    const bool is_list = file_->column(number).max_repetition_level() > 0;
    for (int group = 0; group < file_->metadata->num_row_groups(); ++group) {
      const auto row_group = file_->metadata->RowGroup(group);
      const auto chunk = row_group->ColumnChunk(number);
      const Index rows = row_group->num_rows();
      if (rows < 0 || rows > chunk->num_values() || chunk->num_values() > Index{1} << 48)
        throw parquet::ParquetException("its counts of rows are wrong");
      if (rows > 0 && first_rows_.back() == 0) width_ = (chunk->num_values() + rows / 2) / rows;
      if (width_ > kMostListValues)
        refuse("{} has lists of over {} values; split them", name_, kMostListValues);
      // As in pandas, integers with gaps become floats.
      if (dtype_.kind != 'f' && chunk->is_stats_set() && chunk->statistics()->null_count() > 0)
        dtype_ = kDType<double>;
      first_rows_.push_back(first_rows_.back() + rows);
    }
    shape_ = is_list ? Shape{first_rows_.back(), width_} : Shape{first_rows_.back()};
    // A constant column packs very well, but a claim far beyond that is no data.
    if (claimed_bytes(name_, dtype_, shape_) / (64 * kKiB) >
        64 * kKiB + std::ssize(file_->mapping->bytes()))
      refuse("{} claims {} {}, but holds next to none of it; save it again", name_, dtype_.name(),
             format_shape(shape_));
  }

  static Array array_of(const std::shared_ptr<const NumberColumn>& column) {
    const auto pages = std::make_shared<const Pages>(
        column->file_->mapping, column->first_rows_, column->width_ * column->dtype_.bytes,
        [column](Index group, Range rows, const Store& store) {
          guarded(column->name_, [&] { column->decode(static_cast<int>(group), rows, store); });
        });
    return Pages::array_of(column->name_, pages, 0, Layout::packed(column->dtype_, column->shape_));
  }

 private:
  [[nodiscard]] DType stored_type() const {
    const parquet::ColumnDescriptor& column = file_->column(number_);
    const auto& logical = *column.logical_type();
    if (column.max_repetition_level() > 1)
      refuse("{} holds lists of lists; flatten each row to one list", name_);
    if (logical.is_decimal()) refuse("{} holds decimals; cast them to floats or integers", name_);
    if (logical.is_float16()) return {'f', 2};
    if (logical.is_int()) {
      const auto& integer = dynamic_cast<const parquet::IntLogicalType&>(logical);
      return {integer.is_signed() ? 'i' : 'u', integer.bit_width() / 8};
    }
    switch (column.physical_type()) {
      case parquet::Type::BOOLEAN:
        return {'b', 1};
      case parquet::Type::INT32:
        return kDType<std::int32_t>;
      case parquet::Type::INT64:
        return kDType<Index>;
      case parquet::Type::FLOAT:
        return kDType<float>;
      case parquet::Type::DOUBLE:
        return kDType<double>;
      default:
        refuse("{} does not hold numbers; select columns that do", name_);
    }
  }

  void decode(int group, Range rows, const Store& store) const {
    switch (file_->column(number_).physical_type()) {
      case parquet::Type::BOOLEAN:
        return decode_as<parquet::BooleanType>(group, rows, store);
      case parquet::Type::INT32:
        return decode_as<parquet::Int32Type>(group, rows, store);
      case parquet::Type::INT64:
        return decode_as<parquet::Int64Type>(group, rows, store);
      case parquet::Type::FLOAT:
        return decode_as<parquet::FloatType>(group, rows, store);
      case parquet::Type::DOUBLE:
        return decode_as<parquet::DoubleType>(group, rows, store);
      default:
        return decode_as<parquet::FLBAType>(group, rows, store);
    }
  }

  [[noreturn]] void refuse_row(Index element, const std::string& problem) const {
    refuse("{}, row {} (counting from 0): {}", name_, element / width_, problem);
  }
  [[noreturn]] void refuse_length(Index element) const {
    refuse_row(
        element,
        fmt::format("its list is null, or does not have {} values like the others; drop or fill it",
                    width_));
  }

  template <class Type>
  void decode_as(int group, Range rows, const Store& store) const {
    using Stored = Type::c_type;
    Index element = rows.begin * width_;
    std::vector<std::byte> bytes;
    for_batches<Type>(
        *file_, group, number_,
        [&](std::span<const Stored> values, auto definitions, auto repetitions) {
          const Index count = std::ssize(definitions);
          if (file_->column(number_).max_repetition_level() > 0)
            check_lengths(element, repetitions);
          if (element + count > rows.end * width_) refuse_length(rows.end * width_ - 1);
          if (std::ssize(values) == count && std::is_arithmetic_v<Stored> &&
              sizeof(Stored) == dtype_.bytes && stored_type() == dtype_) {
            store.write(element * dtype_.bytes, std::as_bytes(values));
          } else {
            bytes.resize(count * dtype_.bytes);
            const Stored* next = values.data();
            for (Index i = 0; i < count; ++i) {
              const bool is_null = std::ssize(values) < count &&
                                   definitions[i] != file_->column(number_).max_definition_level();
              convert(is_null ? nullptr : next++, element + i, &bytes[i * dtype_.bytes]);
            }
            store.write(element * dtype_.bytes, bytes);
          }
          element += count;
        });
    if (element != rows.end * width_) refuse_length(element);
  }

  /// A level of 0 starts a row.
  void check_lengths(Index first, std::span<const std::int16_t> levels) const {
    const Index count = std::ssize(levels);
    Index starts = std::ranges::count(levels, 0);
    for (Index i = (width_ - first % width_) % width_; i < count; i += width_)
      starts -= levels[i] == 0 ? 1 : count + 1;
    for (Index i = 0; starts != 0 && i < count; ++i) {
      if ((levels[i] == 0) != ((first + i) % width_ == 0))
        refuse_length(std::max<Index>(first + i - 1, 0));
    }
  }

  template <class Stored>
  void convert(const Stored* value, Index element, std::byte* to) const {
    if (value == nullptr) {
      if (dtype_.kind != 'f') refuse_row(element, "the integer is null; drop or fill it");
      std::memset(to, 0xFF, dtype_.bytes);  // NaN, at any width.
    } else if constexpr (std::is_same_v<Stored, parquet::FLBA>) {
      std::memcpy(to, value->ptr, 2);
    } else if (std::is_floating_point_v<Stored> || dtype_.kind != 'f') {
      std::memcpy(to, value, dtype_.bytes);  // A narrow integer is the low bytes of its int32.
    } else {
      auto exact = static_cast<long double>(*value);
      if (exact < 0 && stored_type().kind == 'u') exact += std::ldexp(1.0L, 8 * sizeof(Stored));
      const auto wide = static_cast<double>(exact);
      if (wide != exact)
        refuse_row(
            element,
            "the column has nulls, and float64 would round this integer; drop or fill the nulls");
      std::memcpy(to, &wide, sizeof(wide));
    }
  }

  std::shared_ptr<const ParquetFile> file_;
  int number_;
  std::string name_;
  DType dtype_;
  Index width_ = 1;
  std::vector<Index> first_rows_{0};
  Shape shape_;
};

}  // namespace

void shardrun_list_parquet(const std::string& path, Container& found) {
  guarded(path, [&] {
    const auto file = std::make_shared<const ParquetFile>(path);
    for (int number = 0; number < file->metadata->num_columns(); ++number) {
      const std::string key = file->name_of(number);
      if (key == "__index_level_0__") continue;  // pandas' unnamed index.
      found.emplace_back(key, [=, name = fmt::format("{}:{}", path, key)] {
        return guarded(name, [&] {
          return NumberColumn::array_of(std::make_shared<const NumberColumn>(file, number, name));
        });
      });
    }
  });
}

bool shardrun_read_parquet_texts(const std::string& path, const std::string& column,
                                 const TakeText& take) {
  return guarded(path, [&] {
    const ParquetFile file(path);
    int number = 0;
    while (number < file.metadata->num_columns() && file.name_of(number) != column) ++number;
    if (number == file.metadata->num_columns() ||
        file.column(number).physical_type() != parquet::Type::BYTE_ARRAY ||
        file.column(number).max_repetition_level() > 0)
      return false;
    for (int group = 0; group < file.metadata->num_row_groups(); ++group) {
      for_batches<parquet::ByteArrayType>(
          file, group, number, [&](auto values, auto definitions, auto /*repetitions*/) {
            auto next = values.begin();
            for (const std::int16_t level : definitions)
              take(level == file.column(number).max_definition_level() ? std::string_view(*next++)
                                                                       : "");
          });
    }
    return true;
  });
}

}  // namespace shardrun
