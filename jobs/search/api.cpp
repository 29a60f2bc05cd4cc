#include "shardrun/search.hpp"

#include <utility>

#include "registry.hpp"

namespace shardrun::search {
namespace {

Arguments arguments_for(const Array& gallery, const IndexOptions& options) {
  Arguments arguments{{"gallery", gallery},
                      {"metric", kMetricNames.at(std::to_underlying(options.metric))}};
  return arguments.set_if("allow", options.allow)
      .set_if("gallery-ids", options.ids)
      .set_if("labels", options.labels);
}

Matches find(const PreparedJob& job, Arguments arguments, const SearchOptions& options) {
  arguments.set_if("top", options.top).set_if("threshold", options.threshold);
  arguments.set_if("allow-ids", options.allow_ids).set_if("query-labels", options.labels);
  const CallResults outputs = job.call(arguments);
  return {outputs.read("indices"), outputs.read("scores"), outputs.read("offsets")};
}

}  // namespace

Index::Index(const Session& session, const Array& gallery, const IndexOptions& options)
    : Index(session, arguments_for(gallery, options)) {}

Index::Index(const Session& session, const Arguments& arguments)
    : job_(session, prepared_spec(), arguments) {}

Index Index::load(const Session& session, const std::string& folder) {
  return {session, Arguments{{"index", folder}}};
}

void Index::save(const std::string& folder) const {
  std::ignore = job_.call({{"save", folder}});
}

std::int64_t Index::size() const {
  return job_.call({{"describe", "size"}}).read("size").to_vector<std::int64_t>().front();
}

Array Index::add(const Array& rows, const std::optional<Array>& ids) {
  return job_.call(Arguments{{"add", rows}}.set_if("ids", ids)).read("ids");
}

void Index::remove(const Array& ids) {
  std::ignore = job_.call({{"remove", ids}});
}

Matches Index::search(const Array& queries, const SearchOptions& options) const {
  return find(job_, {{"queries", queries}}, options);
}

Matches Index::search_self(const SearchOptions& options) const {
  return find(job_, {{"self", true}}, options);
}

Pairs Index::pairs(double threshold) const {
  const CallResults outputs =
      job_.call({{"self", true}, {"pairs", true}, {"threshold", threshold}});
  return {outputs.read("first"), outputs.read("second"), outputs.read("scores"),
          outputs.read("groups")};
}

}  // namespace shardrun::search
