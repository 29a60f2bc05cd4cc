// `shardrun index`: makes a saved index, or changes or compacts one. The root does the work.
#include "registry.hpp"
#include "search/index/store.hpp"

namespace shardrun::search {
namespace {

class IndexJob final : public Job {
 public:
  IndexJob(Context& context, const Arguments& arguments)
      : context_(context), arguments_(arguments) {
    const bool updates = arguments.has("update");
    if (updates ? !arguments.has("add") && !arguments.has("remove") && !arguments.flag("compact")
                : !arguments.has("gallery") || !arguments.has("out"))
      refuse("give --gallery and --out, or --update with --add, --remove or --compact");
    for (const char* name : updates ? Words{"gallery", "out", "metric", "overwrite"}
                                    : Words{"add", "remove", "compact"}) {
      if (arguments.has(name) && !arguments.is_default(name))
        refuse("--{} {} with --update", name, updates ? "does not go" : "goes only");
    }
    if (updates && !arguments.has("add") && arguments.has("names"))
      refuse("--names goes with rows to add");
  }

  void run() override {
    if (!context_.is_root()) return;
    const Index size = arguments_.has("update") ? update() : create();
    context_.declare("size", kDType<Index>, {});
    context_.write<Index>("size", 0, {&size, 1});
  }

 private:
  using Words = std::vector<const char*>;

  [[nodiscard]] Names names_for(const Array& rows) const {
    return arguments_.has("names") ? open_names(arguments_.get<std::string>("names"), rows)
                                   : nullptr;
  }

  Index create() {
    const Array vectors = as_gallery(arguments_.get<Array>("gallery"));
    const auto ids =
        arguments_.has("ids") ? std::optional(arguments_.get<Array>("ids")) : std::nullopt;
    const auto gallery = Gallery::of(metric_named(arguments_.get<std::string>("metric")), vectors,
                                     ids, names_for(vectors));
    save_gallery(context_, gallery, arguments_.get<std::string>("out"),
                 arguments_.flag("overwrite"));
    return gallery.size();
  }

  Index update() {
    const auto edit = [&](Gallery& gallery) {
      Array added;
      if (arguments_.has("add") && arguments_.get<Array>("add").size() > 0)
        added = as_rows(arguments_.get<Array>("add"), gallery.dims(), "add");
      gallery.apply(gallery.plan(arguments_, names_for(added), false));
    };
    return change_index(context_, arguments_.get<std::string>("update"), edit,
                        arguments_.flag("compact"));
  }

  Context& context_;
  Arguments arguments_;
};

}  // namespace

JobSpec index_spec() {
  return {
      .name = "index",
      .summary = "Save a gallery as an index for search, or add and remove an index's rows",
      .examples =
          {"shardrun index --gallery faces.npy --metric cosine --names names.txt --out enrolled",
           "shardrun index --update enrolled --add new.npy --names new.txt --remove left.txt",
           "shardrun index --update enrolled --compact"},
      .options = {{"gallery", Kind::Array, "ARRAY",
                   "The vectors of a new index, one in each row, [N, D]"},
                  {"metric", Kind::Choice, "dot|cosine|l2",
                   "Score by dot product, cosine similarity or Euclidean distance", "dot"},
                  {"out", Kind::Path, "DIR", "The folder of the new index"},
                  {"overwrite", Kind::Flag, "", "Replace an earlier index in --out"},
                  {"update", Kind::Path, "DIR", "Change this index, in place of making a new one"},
                  or_number({"remove", Kind::Array, "ARRAY",
                             "With --update: the ids of rows to remove, before any are added"}),
                  {"add", Kind::Array, "ARRAY", "With --update: rows to add, [N, D] or [D]"},
                  or_number({"ids", Kind::Array, "ARRAY",
                             "An integer id for each new row (default: from 0, or after the "
                             "highest id so far)"}),
                  {"names", Kind::Path, "FILE",
                   "A name for each new row: one on each line, or a table's column as FILE:COLUMN"},
                  {"compact", Kind::Flag, "",
                   "With --update: write the index anew, which erases the removed rows and frees "
                   "their space"}},
      .plan =
          [](Context& context, const Arguments& arguments) {
            return std::make_unique<IndexJob>(context, arguments);
          },
      .uses_gpu = false};
}

}  // namespace shardrun::search
