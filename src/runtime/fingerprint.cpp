#include "runtime/fingerprint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "io/records.hpp"
#include "io/text.hpp"
#include "shardrun/passes.hpp"

namespace shardrun {
namespace {

std::string describe(Context& context, const Array& array) {
  const Blocks blocks{array.size(), 4 * kKiB};
  std::atomic<std::uint64_t> sum = 0;
  context.begin_stage("checksum", static_cast<double>(context.shard(blocks).size()));
  context.parallel(context.shard(blocks), 64 * blocks.block_length, context.resources().threads,
                   [&](Range some, int /*worker*/) {
                     std::vector<std::byte> scratch;
                     for_pieces(some, blocks.block_length, [&](Range block) {
                       sum += checksum(array.elements(block, scratch), block.begin);
                     });
                     context.advance(static_cast<double>(some.size()));
                   });
  return fmt::format("{} {} {:x}", array.dtype().name(), format_shape(array.shape()),
                     fold_count(context, sum.load()));
}

/// A file or a saved index by its contents, so that it may move; anything else by its name.
std::string describe_path(const Context& context, const Arguments& arguments,
                          const Option& option) {
  if (!context.is_root() || !arguments.has(option.name)) return "none";
  const auto& path = arguments.get<std::string>(option.name);
  const std::string file = std::filesystem::is_directory(path) ? path + "/index.json" : path;
  if (!std::filesystem::is_regular_file(file)) return printable(path);
  return fmt::format("{:x}", checksum(Mapping(File::for_reading(file)).bytes(), 0));
}

}  // namespace

std::string fingerprint(Context& context, const JobSpec& spec, const Arguments& arguments) {
  std::string lines = fmt::format("the job: {}\n--backend: {}\n", spec.name,
                                  context.resources().gpu != nullptr ? "cuda" : "cpu");
  if (spec.version > 1) lines += fmt::format("the job's version: {}\n", spec.version);
  std::string paths;
  for (const Option& option : spec.options) {
    if (option.kind == Kind::Path && !option.is_only_shown)
      paths += fmt::format("{}{}: {}\n", kPathLine, option.name,
                           describe_path(context, arguments, option));
    if (!arguments.has(option.name) || option.kind == Kind::Path) continue;
    if (option.kind == Kind::Choice &&
        arguments.get<std::string>(option.name) == option.same_as_absent)
      continue;
    const auto text = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Array>) {
        return describe(context, value);
      } else if constexpr (std::is_same_v<T, NamedArrays>) {
        std::string all;
        for (const auto& [name, array] : value)
          all += fmt::format("{} {}; ", name, describe(context, array));
        return all;
      } else if constexpr (std::is_same_v<T, Texts>) {
        return fmt::format("{}", fmt::join(value, "; "));
      } else {
        return fmt::format("{}", value);
      }
    };
    lines += fmt::format("--{}: {}\n", option.name,
                         printable(std::visit(text, arguments.values().at(option.name))));
  }
  return lines + paths;
}

}  // namespace shardrun
