// A rank's rows on the card: those that stay there, and a window through which the rest stream.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "search/cuda/steps.hpp"
#include "search/frame.hpp"
#include "shardrun/cuda/feed.hpp"

namespace shardrun::search {

template <class T>
class DeviceShard {
 public:
  DeviceShard(Context& context, cuda::Device& device, const Problem& problem)
      : context_(context),
        device_(device),
        problem_(problem),
        rows_(context.shard(problem.blocks())),
        padded_dims_(round_up(problem.dims(), cuda::kProductGrain)) {}

  /// What one row of the windows takes.
  [[nodiscard]] Index window_row_bytes() const {
    return 2 * value_bytes() + 1 + (screens() ? padded_dims_ + kMostTerms * kBytes<float> : 0);
  }

  /// Spends `budget` on codes first: with them alone, a card holds four times the rows.
  void load(Index window_rows, Index budget) {
    window_rows_ = window_rows;
    if (screens()) {
      fitted_ = std::make_unique<FittedFrame<T>>(problem_, rows_, Grid{});
      frame_arrays_ = cuda::to_device(device_, fitted_->arrays());
      frame_ = fitted_->over(frame_arrays_.data());
    }
    const auto rows_within = [&](Index row_bytes) {
      const Index fit =
          std::max<Index>(budget, 0) / row_bytes / cuda::kProductGrain * cuda::kProductGrain;
      const Index count = std::min(fit, rows_.size());
      budget -= round_up(count, cuda::kProductGrain) * row_bytes;
      return count;
    };
    const bool keeps_codes = problem_.method == Method::Screen;
    const Index coded =
        keeps_codes ? rows_within(padded_dims_ + frame_.term_count() * kBytes<float>) : 0;
    coded_end_ = rows_.begin + coded;
    stored_end_ = rows_.begin + rows_within(value_bytes());
    kept_ = CodeStore(*this, coded);
    stored_ = cuda::DeviceArray<T>(device_, (stored_end_ - rows_.begin) * problem_.dims());
    feed_.emplace(device_, problem_.gallery, elements_of({stored_end_, rows_.end}),
                  window_rows * problem_.dims());
    window_codes_ = CodeStore(*this, screens() && coded_end_ < rows_.end ? window_rows : 0);
    allowed_ = cuda::DeviceArray<std::uint8_t>(device_, problem_.allow ? window_rows : 0);
    tally_ = cuda::DeviceArray<Tally>(device_, 1);

    reset_tally();
    for (Index begin = rows_.begin; begin < std::max(coded_end_, stored_end_);) {
      const Range piece = clip({begin, begin + window_rows});
      if (begin < stored_end_)
        feed_->copy(elements_of(piece), stored_.data() + (begin - rows_.begin) * problem_.dims());
      if (begin < coded_end_)
        code(values(piece), piece.size(), kept_.view.from(begin - rows_.begin));
      context_.advance(static_cast<double>(piece.size()));
      context_.poll();
      begin = piece.end;
    }
    read_tally();
    context_.findings().details["coded_rows"] = coded;
    context_.findings().details["stored_rows"] = stored_end_ - rows_.begin;
  }

  [[nodiscard]] bool screens() const { return problem_.method != Method::Scan; }
  [[nodiscard]] Range rows() const { return rows_; }
  [[nodiscard]] Range uncoded_rows() const { return {coded_end_, rows_.end}; }
  [[nodiscard]] Index padded_dims() const { return padded_dims_; }
  [[nodiscard]] const Frame<T>& frame() const { return frame_; }
  [[nodiscard]] Tally* tally() const { return tally_.data(); }

  /// The start of `wanted` that can be dealt with in one go.
  [[nodiscard]] Range clip(Range wanted) const {
    Index end = std::min(wanted.end, rows_.end);
    for (const Index edge : {coded_end_, stored_end_}) {
      if (wanted.begin < edge) end = std::min(end, edge);
    }
    const bool needs_window =
        wanted.begin >= coded_end_ && (screens() || problem_.allow || wanted.begin >= stored_end_);
    return {wanted.begin, needs_window ? std::min(end, wanted.begin + window_rows_) : end};
  }

  /// The rows of a clipped piece, brought to the window if need be.
  RowsView<T> values(Range piece) {
    const T* values = piece.begin < stored_end_
                          ? stored_.data() + (piece.begin - rows_.begin) * problem_.dims()
                          : feed_->elements(elements_of(piece));
    if (problem_.allow) {
      std::vector<std::uint8_t> allowed(piece.size());
      problem_.read_allowed(piece, allowed);
      device_.upload<std::uint8_t>(allowed, allowed_.data());
    }
    return {values, allowed_.data(), piece.begin};
  }

  /// The codes of a clipped piece, made now if they are not kept.
  CodesView codes(Range piece) {
    if (piece.begin < coded_end_) return kept_.view.from(piece.begin - rows_.begin);
    code(values(piece), piece.size(), window_codes_.view);
    return window_codes_.view;
  }

  /// Scores the candidates that came from `codes(piece)`.
  void rescore(Range piece, const QueriesView& queries, Match* items, Index count) {
    const auto score = [&](const T* values, Index first_row, bool is_gathered, Range which) {
      cuda::for_each(
          device_, which.size(),
          Rescore<T>{{values, nullptr, first_row}, is_gathered, queries, items + which.begin});
    };
    if (piece.begin < stored_end_) return score(stored_.data(), rows_.begin, false, {0, count});
    if (piece.begin >= coded_end_) return score(feed_->window(), piece.begin, false, {0, count});
    // Only the codes are on the card, so the host fetches just the candidates' rows.
    const Index dims = problem_.dims();
    for_pieces({0, count}, window_rows_, [&](Range which) {
      const auto wanted = device_.download(items + which.begin, which.size());
      std::vector<T> gathered(which.size() * dims);
      context_.parallel(
          {0, which.size()}, 256, context_.resources().threads, [&](Range some, int /*worker*/) {
            std::vector<T> scratch;
            for (Index i = some.begin; i < some.end; ++i) {
              const auto row = problem_.gallery.read({wanted[i].row, wanted[i].row + 1}, scratch);
              std::copy(row.begin(), row.end(), &gathered[i * dims]);
            }
          });
      device_.upload<T>(gathered, feed_->window());
      score(feed_->window(), 0, true, which);
    });
  }

  void reset_tally() {
    const Tally fresh;
    device_.upload<Tally>({&fresh, 1}, tally_.data());
  }

  /// Waits for the card, refuses a bad row if it met one, and returns the count of candidates.
  Index read_tally() {
    const Tally tally = device_.download(tally_.data(), 1).front();
    if (tally.first_bad_row != kNone) Problem::refuse_row(problem_.gallery, tally.first_bad_row);
    return tally.candidates;
  }

 private:
  struct CodeStore {
    CodeStore() = default;
    CodeStore(DeviceShard& shard, Index rows)
        : codes(shard.device_, round_up(rows, cuda::kProductGrain) * shard.padded_dims_),
          terms(shard.device_, rows * shard.frame_.term_count()),
          view{codes.data(), terms.data(), rows, shard.padded_dims_} {
      shard.device_.zero(codes.bytes());
    }

    cuda::DeviceArray<std::int8_t> codes;
    cuda::DeviceArray<float> terms;
    CodesView view{};
  };

  [[nodiscard]] Index value_bytes() const { return problem_.dims() * kBytes<T>; }

  [[nodiscard]] Range elements_of(Range rows) const {
    return {rows.begin * problem_.dims(), rows.end * problem_.dims()};
  }

  void code(const RowsView<T>& rows, Index count, const CodesView& coded) {
    cuda::for_each(device_, count, CodeRow<T>{frame_, rows, coded, tally_.data()});
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Range rows_;
  Index padded_dims_;
  Index window_rows_ = 0;
  Index coded_end_ = 0;
  Index stored_end_ = 0;

  std::unique_ptr<FittedFrame<T>> fitted_;
  cuda::DeviceArray<T> frame_arrays_;
  Frame<T> frame_{};
  CodeStore kept_;
  cuda::DeviceArray<T> stored_;
  std::optional<cuda::Feed<T>> feed_;
  CodeStore window_codes_;
  cuda::DeviceArray<std::uint8_t> allowed_;
  cuda::DeviceArray<Tally> tally_;
};

}  // namespace shardrun::search
