#include "shardrun/search.hpp"

#include <array>
#include <utility>

#include "shardrun/job.hpp"

namespace shardrun::search {
namespace {

Arguments arguments_for(const Array& gallery, const IndexOptions& options) {
  constexpr std::array kMetrics{"dot", "cosine", "l2"};
  Arguments arguments{{"gallery", gallery},
                      {"metric", kMetrics.at(std::to_underlying(options.metric))}};
  arguments.set_if("allow", options.allow);
  return arguments;
}

Matches find(const PreparedJob& job, Arguments arguments, const SearchOptions& options) {
  arguments.set_if("top", options.top);
  arguments.set_if("threshold", options.threshold);
  const CallResults outputs = job.call(arguments);
  return {outputs.read("indices"), outputs.read("scores"), outputs.read("offsets")};
}

}  // namespace

Index::Index(const Session& session, const Array& gallery, const IndexOptions& options)
    : job_(session, find_job("search").job, arguments_for(gallery, options)) {}

Matches Index::search(const Array& queries, const SearchOptions& options) const {
  return find(job_, {{"queries", queries}}, options);
}

Matches Index::search_self(const SearchOptions& options) const {
  return find(job_, {{"self", true}}, options);
}

}  // namespace shardrun::search
