// The options of search on the command line, and those that a prepared index has beside them.
#include "registry.hpp"
#include "search/search_job.hpp"

namespace shardrun::search {

JobSpec job_spec() {
  return {
      .name = "search",
      .summary = "Exact similarity search in a sharded gallery",
      .examples =
          {"mpirun -n 2 shardrun search --gallery faces.npy --queries q.npy --top 5",
           "shardrun search --gallery faces.npy --queries q.csv --metric cosine --threshold 0.8 "
           "\\\n"
           "    --names names.txt --out found",
           "shardrun search --index enrolled --self --threshold 0.9 --pairs --out duplicates",
           "echo '[0.1, 0.7, 0.2]' | shardrun search --gallery points.npy --queries - --metric l2"},
      .options =
          {
              read_on_gpu({"gallery", Kind::Array, "ARRAY", "The rows to search, [N,D]"}),
              {"index", Kind::Path, "DIR", "In place of a gallery: an index that was saved"},
              {.name = "queries",
               .kind = Kind::Array,
               .value = "ARRAY",
               .help = "[Q,D] or [D]; - answers each line of standard input",
               .takes_requests = true,
               .is_per_call = true,
               .is_replicated = true},
              per_call({"self", Kind::Flag, "",
                        "Search the gallery against itself, leaving out each row's own index"}),
              {"metric", Kind::Choice, "dot|cosine|l2",
               "The score; l2 is the distance. An index has its own", "dot"},
              {.name = "top",
               .kind = Kind::Integer,
               .value = "K",
               .help = "Keep each query's best K (default: 10, unless --threshold is given)",
               .least = 1,
               .is_per_call = true},
              per_call({"threshold", Kind::Real, "T", "Keep scores of at least T (l2: at most T)"}),
              per_call({"pairs", Kind::Flag, "",
                        "With --self and --threshold: give each pair once, and their groups"}),
              {.name = "names",
               .kind = Kind::Path,
               .value = "FILE",
               .help = "A name for each gallery row: one on a line, or FILE:COLUMN",
               .is_only_shown = true},
              {"allow", Kind::Array, "ARRAY", "A mask [N] of the rows that may match"},
              per_call(or_number(
                  {"allow-ids", Kind::Array, "ARRAY", "The ids of the rows that may match"})),
              {"labels", Kind::Array, "ARRAY", "A whole number for each row, [N]"},
              per_call(or_number({"query-labels", Kind::Array, "ARRAY",
                                  "[Q]: a query matches only the rows with its label"})),
              {"method", Kind::Choice, "auto|scan|screen",
               "screen first builds a compact copy; the results are the same", "auto"},
          },
      .plan = make_search,
      .outputs = {
          {"indices",
           "The matches' ids, best first: [Q, K] padded with -1, or flat for a threshold alone"},
          {"scores", "Their scores, padded with NaN"},
          {"offsets", "For a threshold alone: where each query's matches start, [Q + 1]"},
          {"ids", "For self, where ids are not the rows' numbers or with an index: each row's id"},
          {"first", "For pairs: the lower id of each"},
          {"second", "For pairs: the higher id of each"},
          {"groups", "For pairs: the lowest id in each row's connected group, [N]"}}};
}

const JobSpec& prepared_spec() {
  static const JobSpec spec = [] {
    JobSpec all = job_spec();
    const auto same_on_all_ranks = [](const char* name) {
      return Option{.name = name,
                    .kind = Kind::Array,
                    .value = "ARRAY",
                    .is_per_call = true,
                    .is_replicated = true};
    };
    all.options.append_range(std::array{
        Option{"gallery-ids", Kind::Array, "ARRAY"}, Option{"gallery-names", Kind::Texts, "NAME"},
        Option{"next-id", Kind::Integer, "N"}, same_on_all_ranks("add"), same_on_all_ranks("ids"),
        same_on_all_ranks("remove"), per_call({"add-names", Kind::Texts, "NAME"}),
        per_call({"save", Kind::Path, "DIR"}),
        per_call({"describe", Kind::Choice, "size|ids|contents"})});
    return all;
  }();
  return spec;
}

}  // namespace shardrun::search
