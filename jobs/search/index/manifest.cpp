#include "search/index/manifest.hpp"

#include <nlohmann/json.hpp>

#include "io/records.hpp"
#include "io/shared_files.hpp"

namespace shardrun::search {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, program, format, data, metric, dtype, dims, terms,
                                   rows, removed, next_id, ordered_rows, has_order, has_names,
                                   name_bytes)

namespace {

namespace fs = std::filesystem;

std::string text_of(const Manifest& manifest) {
  nlohmann::json json = manifest;
  json["checksum"] = fmt::format("{:016x}", checksum_of(json.dump()));
  return json.dump(2) + '\n';
}

}  // namespace

std::uint64_t checksum_of(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)), 0);
}

std::string read_manifest(const std::string& folder) {
  const fs::path path = fs::path(folder) / kManifestName;
  if (!fs::exists(path)) refuse("{} holds no index; make one with `shardrun index`", folder);
  return std::string(Mapping(File::for_reading(path)).text());
}

Manifest parse_manifest(const std::string& folder, const std::string& text) {
  const std::string path = fs::path(folder) / kManifestName;
  try {
    const auto json = nlohmann::json::parse(text);
    if (json.at("program") == kIndexProgram && json.at("format").get<int>() > kIndexFormat)
      refuse("{} has format {}, which needs a later shardrun", path, json.at("format").get<int>());
    const auto manifest = json.get<Manifest>();
    if (nlohmann::json::parse(text_of(manifest)) == json) return manifest;
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): it is refused below
  }
  refuse_damaged(path);
}

std::string write_manifest(const std::string& folder, const Manifest& manifest) {
  const std::string text = text_of(manifest);
  const fs::path next = fs::path(folder) / kNextManifestName;
  fs::remove(next);
  File file = File::for_writing(next);
  file.write(0, std::as_bytes(std::span(text)));
  file.close();
  sync_to_disk(next);
  fs::rename(next, fs::path(folder) / kManifestName);
  sync_to_disk(folder);
  return text;
}

}  // namespace shardrun::search
