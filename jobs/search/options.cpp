// The options of search on the command line, and those that a prepared index has beside them.
#include "registry.hpp"
#include "search/search_job.hpp"

namespace shardrun::search {

JobSpec job_spec() {
  return {
      .name = "search",
      .summary = "Exact similarity search: each query's best matches in a gallery of vectors",
      .examples =
          {"mpirun -n 2 shardrun search --gallery faces.npy --queries q.npy --top 5",
           "shardrun search --gallery faces.npy --queries q.csv --metric cosine --threshold 0.8 "
           "\\\n"
           "    --names names.txt --out found",
           "shardrun search --index enrolled --self --threshold 0.9 --pairs --out duplicates",
           "echo '[0.1, 0.7, 0.2]' | shardrun search --gallery points.npy --queries - --metric l2"},
      .options =
          {
              read_on_gpu({"gallery", Kind::Array, "ARRAY",
                           "The vectors to search, one in each row, [N, D]"}),
              {"index", Kind::Path, "DIR", "Search this saved index in place of --gallery"},
              {.name = "queries",
               .kind = Kind::Array,
               .value = "ARRAY",
               .help =
                   "The vectors to find matches for, [Q, D] or [D]; give - to answer each line of "
                   "standard input",
               .takes_requests = true,
               .is_per_call = true,
               .is_replicated = true},
              per_call({"self", Kind::Flag, "",
                        "Use every gallery row as a query; a row does not match itself"}),
              {"metric", Kind::Choice, "dot|cosine|l2",
               "Score by dot product, cosine similarity or Euclidean distance; a saved index has "
               "its own",
               "dot"},
              {.name = "top",
               .kind = Kind::Integer,
               .value = "K",
               .help =
                   "Keep each query's K best matches (default: 10, unless --threshold is given)",
               .least = 1,
               .is_per_call = true},
              per_call({"threshold", Kind::Real, "T",
                        "Keep matches that score at least T (l2: at most T)"}),
              per_call({"pairs", Kind::Flag, "",
                        "With --self and --threshold: list each matching pair once, and the groups "
                        "that they connect"}),
              {.name = "names",
               .kind = Kind::Path,
               .value = "FILE",
               .help = "A name for each gallery row: one on each line, or a table's column as "
                       "FILE:COLUMN",
               .is_only_shown = true},
              {"allow", Kind::Array, "ARRAY",
               "1 for each row that may match and 0 for the others, [N]"},
              per_call(or_number(
                  {"allow-ids", Kind::Array, "ARRAY", "The ids of the rows that may match"})),
              {"labels", Kind::Array, "ARRAY",
               "An integer label for each gallery row, [N]; see --query-labels"},
              per_call(or_number(
                  {"query-labels", Kind::Array, "ARRAY",
                   "A label for each query, [Q]; it then matches only the rows with that label"})),
              {"method", Kind::Choice, "auto|scan|screen",
               "scan reads every row, and screen first rules out most with a compressed copy; only "
               "the speed differs",
               "auto"},
          },
      .plan = make_search,
      .outputs = {
          {"indices",
           "The matches' ids (by default, row numbers), best first: [Q, K] padded with -1, or one "
           "flat list for --threshold without --top"},
          {"scores", "Their scores, padded with NaN"},
          {"offsets", "For that flat list: where each query's matches start, [Q + 1]"},
          {"ids", "With --self, for a saved index or rows with their own ids: the id of each row"},
          {"first", "With --pairs: the lower id of each pair"},
          {"second", "With --pairs: the higher id of each pair"},
          {"groups", "With --pairs: the lowest id in each row's connected group, [N]"}}};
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
