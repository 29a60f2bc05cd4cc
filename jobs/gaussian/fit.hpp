// What `--fit` asks of a backend.
#pragma once

#include <functional>

#include "gaussian/engine.hpp"
#include "gaussian/moments.hpp"
#include "shardrun/job.hpp"

namespace shardrun::gaussian {

struct FitPlan {
  MomentLayout layout;
  Blocks blocks;
  /// What is added to each variance.
  double regularize;
  /// What the host holds beside the engine: the model, and the fold's partial sums.
  Index model_bytes;
  Index fold_bytes;

  /// The numbers of the blocks that hold `rows`.
  [[nodiscard]] Range blocks_in(Range rows) const {
    return {rows.begin / blocks.block_length, ceil_div(rows.end, blocks.block_length)};
  }

  /// Calls `visit(subtree, place)` for the subtrees of `rows`, with where `join_blocks` left each.
  template <class Visit>
  void for_subtrees(Range rows, const Visit& visit) const {
    const Range all = blocks_in(rows);
    for (Range subtree{all.begin, all.begin}; subtree.end < all.end;) {
      subtree = subtree_at(subtree.end, all.end);
      visit(subtree, (subtree.begin - all.begin) * layout.size());
    }
  }
};

class FitEngine {
 public:
  /// Gets the sums of the blocks of one subtree.
  using Take = std::function<void(Range blocks, std::span<const double> sums)>;

  virtual ~FitEngine() = default;
  /// Takes in the components, each time that they have changed.
  virtual void prepare() = 0;
  virtual void load_rows() {}
  /// The E step for `rows`, which start a block, and their moments about `centres`.
  virtual void sum(Range rows, std::span<const double> centres, const Take& take) = 0;
};

inline constexpr const char* kFitPurpose = "the model and its sums, with one block of rows,";

std::unique_ptr<FitEngine> make_cpu_fit_engine(Context& context, const Problem& problem,
                                               const std::vector<Component>& components,
                                               const FitPlan& plan);
FitEngine* shardrun_gaussian_cuda_fit_engine(Context& context, const Problem& problem,
                                             const std::vector<Component>& components,
                                             const FitPlan& plan);

std::unique_ptr<Job> plan_fit(Context& context, const Arguments& arguments);

}  // namespace shardrun::gaussian
