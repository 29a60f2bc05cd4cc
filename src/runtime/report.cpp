#include "runtime/report.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

namespace shardrun {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr const char* kProgram = "shardrun";

std::string dump(const Json& json, int indent) {
  // A path need not be UTF-8.
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json encode(const Array& array) {
  Json json{{"shape", array.shape()}, {"dtype", array.dtype().name()}};
  const Provenance& provenance = array.provenance();
  if (!provenance.notes.empty()) json["notes"] = provenance.notes;
  for (const auto& [path, rows] : provenance.files)
    json["files"].push_back({{"path", path}, {"rows", rows}});
  return json;
}

Json encode(const Seconds& seconds) {
  return {{"load", seconds.load},           {"prepare", seconds.prepare}, {"runs", seconds.runs},
          {"computing", seconds.computing}, {"check", seconds.check},     {"write", seconds.write},
          {"total", seconds.total}};
}

Json encode(const RankReport& rank) {
  Json details = Json::object();
  for (const auto& detail : rank.job_report.details) {
    std::visit([&](const auto& value) { details[detail.first] = value; }, detail.second);
  }
  return {{"host", rank.host},
          {"device", rank.device},
          {"threads", rank.threads},
          {"shard", {rank.job_report.shard.begin, rank.job_report.shard.end}},
          {"seconds", encode(rank.seconds)},
          {"peak_memory", rank.peak_memory > 0 ? Json(rank.peak_memory) : Json()},
          {"peak_device_memory", rank.peak_device_memory},
          {"oversubscribed", rank.is_oversubscribed},
          {"details", details}};
}

RankReport decode(const Json& json) {
  const Json& seconds = json["seconds"];
  RankReport rank{
      json["host"],
      json["device"],
      json["threads"],
      json["peak_memory"].is_null() ? 0 : json["peak_memory"].get<Index>(),
      json["peak_device_memory"],
      {seconds["load"], seconds["prepare"], seconds["runs"], seconds["computing"], seconds["check"],
       seconds["write"], seconds["total"]},
      {json["method"], {json["shard"][0], json["shard"][1]}, json["inputs"], json["notes"], {}},
      json["oversubscribed"]};
  for (const auto& detail : json["details"].items()) {
    if (detail.value().is_string()) {
      rank.job_report.details[detail.key()] = detail.value().get<std::string>();
    } else {
      rank.job_report.details[detail.key()] = detail.value().get<Index>();
    }
  }
  return rank;
}

}  // namespace

std::vector<RankReport> exchange_reports(Team& team, const RankReport& own) {
  if (team.size() == 1) return {own};
  Json json = encode(own);
  json["method"] = own.job_report.method;
  json["inputs"] = own.job_report.inputs;
  json["notes"] = own.job_report.notes;
  std::vector<RankReport> ranks;
  for (const auto& text : team.all_gather(dump(json, -1)))
    ranks.push_back(decode(Json::parse(text)));
  return ranks;
}

std::string Report::to_json(const std::vector<std::string>& files) const {
  Json options = Json::object();
  Json inputs = Json::object();
  for (const auto& argument : arguments.values()) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, Array>) {
            options[argument.first] = value.name();
            inputs[argument.first] = encode(value);
          } else if constexpr (std::is_same_v<T, NamedArrays>) {
            for (const auto& [name, array] : value) {
              options[argument.first][name] = array.name();
              inputs[argument.first][name] = encode(array);
            }
          } else {
            options[argument.first] = value;
          }
        },
        argument.second);
  }
  Json per_rank = Json::array();
  for (const RankReport& rank : ranks) per_rank.push_back(encode(rank));
  const RankReport& root = ranks.front();
  const Json json{{"program", kProgram},
                  {"format", kFormatVersion},
                  {"job", job},
                  {"version", version()},
                  {"backend", backend},
                  {"backend_reason", backend_reason},
                  {"merge", merge},
                  {"ranks", ranks.size()},
                  {"threads", root.threads},
                  {"memory", memory},
                  {"resumed", resumed},
                  {"checks", checks},
                  {"method", root.job_report.method},
                  {"options", options},
                  {"inputs", inputs},
                  {"files", files},
                  {"notes", root.job_report.notes},
                  {"seconds", encode(seconds)},
                  {"per_rank", per_rank}};
  return dump(json, 2) + '\n';
}

std::vector<std::string> files_in_report(const std::string& path) {
  try {
    const Json json = Json::parse(std::ifstream(path));
    if (json.at("program") == kProgram) return json.at("files");
    return {};
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace shardrun
