#include "search/searcher.hpp"

#include <algorithm>

namespace shardrun::search {
namespace {

/// A scan of a few rows on the CPU, which needs no preparing.
struct Scan {
  Scan(Context& context, Problem rows) : problem(std::move(rows)) {
    problem.method = Method::Scan;
    engine = make_cpu_engine(context, problem);
    engine->prepare();
  }

  Problem problem;
  std::unique_ptr<Engine> engine;
};

/// Merges the matches among the added rows into those of the others.
class JoinedEngine final : public Engine {
 public:
  JoinedEngine(Context& context, Engine& main, const Problem& added)
      : context_(context), main_(main), added_(context, added) {}

  void prepare() override {}
  [[nodiscard]] Range unchecked_rows() const override { return {}; }
  void size_batches() override {}
  [[nodiscard]] Index most_queries() const override {
    return std::min(main_.most_queries(), added_.engine->most_queries());
  }

  void search(const Batch& batch, Range rows, const Emit& emit) override {
    std::vector<Match> added;
    added_.engine->search(batch, context_.shard(added_.problem.blocks()),
                          [&](std::span<const Match> matches) { added.append_range(matches); });
    std::span<const Match> left = added;
    std::vector<Match> merged;
    main_.search(batch, rows, [&](std::span<const Match> matches) {
      if (matches.empty()) return;
      const auto before =
          left.first(std::lower_bound(left.begin(), left.end(), matches.back()) - left.begin());
      merged.resize(matches.size() + before.size());
      std::merge(matches.begin(), matches.end(), before.begin(), before.end(), merged.begin());
      left = left.subspan(before.size());
      emit(merged);
    });
    emit(left);
  }

 private:
  Context& context_;
  Engine& main_;
  Scan added_;
};

void set_wanted(Problem& problem, const Wanted& wanted) {
  problem.top = wanted.top;
  problem.keep = wanted.keep;
  problem.least_score = wanted.least_score;
}

}  // namespace

Searcher::Searcher(Context& context, const Gallery& gallery, const std::optional<Array>& allow,
                   Method method, const Wanted& wanted)
    : context_(context),
      gallery_(gallery),
      allow_(allow),
      method_(method),
      wanted_(wanted),
      most_memory_(context.resources().memory) {
  make_main_engine();
}

Problem Searcher::problem_for(Problem rows) const {
  rows.allow = allow_;
  rows.method = method_;
  rows.is_lasting = context_.resources().is_prepared;
  rows.most_memory = most_memory_;
  set_wanted(rows, wanted_);
  return rows;
}

void Searcher::make_main_engine() {
  engine_.reset();
  main_ = whole();
  engine_ = make_engine(make_cpu_engine, SHARDRUN_GPU_ENTRY(shardrun_search_cuda_engine), context_,
                        main_);
}

void Searcher::prepare_main_engine() {
  context_.begin_stage("prepare", main_.blocks());
  engine_->prepare();
}

void Searcher::prepare(bool checks_all) {
  prepare_main_engine();
  // A saved index was checked when it was made.
  if (checks_all && !main_.planes) check_rows_left();
  is_prepared_ = true;
}

void Searcher::check_rows_left() {
  const Index dims = main_.dims();
  context_.parallel(engine_->unchecked_rows(), ceil_div(4 * kKiB, dims),
                    context_.resources().threads, [&](Range rows, int /*worker*/) {
                      std::vector<double> scratch;
                      std::vector<std::uint8_t> allowed(rows.size());
                      main_.read_allowed(rows, allowed);
                      const auto values = main_.gallery.read(rows, scratch);
                      for (Index i = 0; i < rows.size(); ++i) {
                        if (allowed[i] != 0)
                          main_.check_rows(main_.gallery, rows.begin + i,
                                           values.subspan(i * dims, dims));
                      }
                    });
}

void Searcher::want(const Wanted& wanted) {
  wanted_ = wanted;
  // Scanning the added rows should stay a small part of a search.
  const Index prepared = main_.gallery.rows();
  const Index most_added = 1024 + prepared / (context_.resources().gpu != nullptr ? 1024 : 128);
  if (!is_prepared_ || gallery_.rows() - prepared > most_added) {
    // If the call is cancelled, the next one starts again. So all ranks must fail or none.
    is_prepared_ = false;
    context_.forget_kept_memory();
    context_.team().together([&] {
      make_main_engine();
      prepare_main_engine();
    });
    is_prepared_ = true;
  }
  set_wanted(main_, wanted);
  engine_->size_batches();
}

void Searcher::search(const Array& queries, const Rules& rules, const Emit& emit,
                      const std::function<void()>& flush) {
  const bool is_only_a_list =
      rules.lists_allowed && rules.labels == nullptr && rules.own_row == kNone && !allow_;
  if (is_only_a_list && 64 * rules.listed_count < gallery_.rows()) {
    const Scan listed(context_, problem_for(gallery_.problem_of(
                                    std::vector(rules.listed, rules.listed + rules.listed_count))));
    return search_all(context_, listed.problem, *listed.engine, queries, {}, emit, flush);
  }
  const Range added{main_.gallery.rows(), gallery_.rows()};
  if (added.empty()) return search_all(context_, main_, *engine_, queries, rules, emit, flush);
  JoinedEngine joined(context_, *engine_, problem_for(gallery_.problem_of(added)));
  search_all(context_, main_, joined, queries, rules, emit, flush);
}

}  // namespace shardrun::search
