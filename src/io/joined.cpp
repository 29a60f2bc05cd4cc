// One array from many files.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "io/formats.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

template <class T>
void copy_part(const Array& part, Index first, std::span<T> out, bool keeps_integers) {
  part.copy_to(first, out);
  if constexpr (std::is_same_v<T, std::uint64_t>) {
    for (Index i = 0; i < std::ssize(out) && part.dtype().kind == 'i'; ++i) {
      if (const auto value = static_cast<Index>(out[i]); value < 0)
        part.refuse_value(first + i, std::to_string(value),
                          "another of the files is uint64, so save them all in one type");
    }
  } else if constexpr (std::is_same_v<T, double>) {
    if (!keeps_integers || part.dtype().kind == 'f') return;
    for (Index i = 0; i < std::ssize(out); ++i) {
      if (std::abs(out[i]) < 0x1p53) continue;
      with_compute_type(part.dtype(), [&]<class Whole>(Whole whole) {
        part.copy_to(first + i, std::span(&whole, 1));
        if (static_cast<long double>(whole) != out[i])
          part.refuse_value(first + i, fmt::to_string(whole),
                            "another of the files has floats, which would round it, so save them "
                            "all in one type");
      });
    }
  }
}

class JoinedSource final : public Source {
 public:
  JoinedSource(std::vector<Array> parts, DType dtype)
      : parts_(std::move(parts)), dtype_(dtype), starts_{0}, states_(parts_.size()) {
    for (const Array& part : parts_) starts_.push_back(starts_.back() + part.size());
  }

  [[nodiscard]] std::pair<const Array*, Index> origin(Index element) const override {
    const auto start = std::upper_bound(starts_.begin(), starts_.end() - 1, element) - 1;
    return {&parts_[start - starts_.begin()], element - *start};
  }

  [[nodiscard]] const std::byte* view(Range elements) const override {
    const auto [part, first] = origin(elements.begin);
    if (first + elements.size() > part->size() || part->dtype() != dtype_) return nullptr;
    if (!elements.empty()) share_decoding(part - parts_.data(), first);
    return part->source().view({first, first + elements.size()});
  }

  void copy(Range elements, Destination destination) const override {
    for (Index done = 0; done < elements.size();) {
      const auto [part, first] = origin(elements.begin + done);
      const Index count = std::min(elements.size() - done, part->size() - first);
      share_decoding(part - parts_.data(), first);
      std::visit(
          [&, &part = *part, first = first]<class T>(std::span<T> out) {
            if constexpr (!std::is_same_v<T, std::byte>) {
              copy_part(part, first, out.subspan(done, count), dtype_.kind == 'f');
            } else if (part.dtype() == dtype_) {
              part.copy_to(first, out.subspan(done * dtype_.bytes, count * dtype_.bytes));
            } else {
              with_compute_type(dtype_, [&]<class Common>(Common /*type*/) {
                copy_part(part, first,
                          std::span(reinterpret_cast<Common*>(out.data()) + done, count), true);
              });
            }
          },
          destination);
      done += count;
    }
  }

  void require_unchanged() const override {
    for (const Array& part : parts_) part.require_unchanged();
  }

 private:
  enum class State : std::uint8_t { Untouched, Decoding, Begun };

  /// A part may be decoded when it is first read. A thread that would only wait for another to do
  /// that starts on the next parts.
  void share_decoding(Index wanted, Index element) const {
    const Index end = std::min(wanted + 64, std::ssize(parts_));
    for (Index i = wanted; i < end && states_[wanted] != State::Begun; ++i, element = 0) {
      auto state = State::Untouched;
      if (!states_[i].compare_exchange_strong(state, State::Decoding)) continue;
      try {
        if (element < parts_[i].size())
          std::ignore = parts_[i].source().view({element, element + 1});
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whoever reads the part will meet it
      }
      states_[i] = State::Begun;
    }
  }

  std::vector<Array> parts_;
  DType dtype_;
  std::vector<Index> starts_;
  mutable std::vector<std::atomic<State>> states_;
};

/// The parts' own type if they share one, or else the narrowest compute type that holds them all.
DType common_type(const std::vector<Array>& parts) {
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(parts, holds, &Array::dtype);
  };
  if (all([&](DType dtype) { return dtype == parts.front().dtype(); }))
    return parts.front().dtype();
  for (const DType whole : {kDType<std::int32_t>, kDType<Index>, kDType<std::uint64_t>}) {
    if (all([&](DType dtype) { return dtype.converts_to(whole); })) return whole;
  }
  // A float would round identifiers, so signed parts are taken as they come, and checked when read.
  if (all([](DType dtype) { return dtype.kind != 'f'; })) return kDType<std::uint64_t>;
  return all([](DType dtype) { return dtype.fits_float(); }) ? kDType<float> : kDType<double>;
}

/// It refuses files whose headers differ, since they are joined by position.
Provenance joint_provenance(const std::vector<Array>& parts, bool stacks) {
  Provenance all;
  const Array* named = nullptr;
  for (const Array& part : parts) {
    const Provenance& own = part.provenance();
    if (named == nullptr && !own.column_names.empty()) named = &part;
    if (!stacks && !own.column_names.empty() &&
        own.column_names != named->provenance().column_names) {
      refuse(
          "{} and {} have different headers; give every file the same columns in one order, or "
          "select one by name",
          named->name(), part.name());
    }
    all.files.insert(all.files.end(), own.files.begin(), own.files.end());
    if (all.doubt.empty()) all.doubt = own.doubt;
    if (&part != &parts.front() && own.notes == parts.front().provenance().notes) continue;
    for (const std::string& note : own.notes) all.notes.push_back(part.name() + ": " + note);
    if (own.notes.empty() && &part != &parts.front())
      all.notes.push_back(part.name() + ": every line is a row");
  }
  return all;
}

}  // namespace

Array join(const std::string& name, std::vector<Array> parts, bool stacks) {
  Provenance provenance = joint_provenance(parts, stacks);
  const auto has_rows = [](const Array& part) { return part.rows() > 0; };
  // A file with no rows may not know their length or type.
  if (!stacks && std::ranges::any_of(parts, has_rows)) std::erase_if(parts, std::not_fn(has_rows));
  const auto row_shape = [&](const Array& part) {
    return Shape(part.shape().begin() + (stacks || part.shape().empty() ? 0 : 1),
                 part.shape().end());
  };
  Shape shape = row_shape(parts.front());
  Index rows = 0;
  for (const Array& part : parts) {
    if (row_shape(part) != shape) {
      refuse("{} is {} and {} is {}; {}", parts.front().name(), format_shape(parts.front().shape()),
             part.name(), format_shape(part.shape()),
             stacks ? "stacked files need one shape" : "joined files need equally long rows");
    }
    rows += stacks ? 1 : part.rows();
  }
  shape.insert(shape.begin(), rows);
  const DType dtype = common_type(parts);
  if (!stacks && parts.size() > 1 && parts.front().squeezed(1).shape().size() == 1 &&
      std::ranges::all_of(
          parts, [&](const Array& part) { return part.shape() == Shape{parts.front().size()}; }))
    provenance.notes.push_back(
        fmt::format("the files are joined end to end; for a row from each, use stack:{}", name));
  return Array(name, dtype, shape, std::make_shared<JoinedSource>(std::move(parts), dtype))
      .with(std::move(provenance));
}

}  // namespace shardrun
