#pragma once

#include "runtime/session.hpp"
#include "shardrun/job.hpp"

namespace shardrun {

/// Takes the outputs of a call, and brings each rank its results.
///
/// They usually come together on the root, which broadcasts them. But if they have a row for each
/// row of a sharded input, every rank keeps what it has written, and then fetches its own rows.
class CallOutputs final : public Outputs {
 public:
  explicit CallOutputs(SessionState& session) : session_(session) {}

  /// Before the run.
  void lay_out(const Job& job);
  /// Collective, after the run and before `read`.
  void complete();
  /// Collective. The results are put on the GPU that holds the first input of `given`, if any.
  CallResults deliver(const Arguments& given);

  [[nodiscard]] bool shared() const override { return own_rows_ != nullptr; }
  void declare(const std::string& name, DType dtype, const Shape& shape) override;
  void write(const std::string& name, Index byte_offset, std::span<const std::byte> bytes) override;
  std::byte* room_for(const std::string& name, Range bytes) override;
  [[nodiscard]] Array read(const std::string& name) const override;

 private:
  struct Form {
    DType dtype;
    Shape shape;
  };

  void share_forms();
  [[nodiscard]] Array own_part(const Array& whole) const;

  SessionState& session_;
  RowOutputs by_row_;
  const OwnRows* own_rows_ = nullptr;
  std::map<std::string, Form> forms_;
  MemoryOutputs on_root_;
  /// If `shared`: the bytes that this rank has written, by offset, and then all ranks' together.
  std::map<std::string, std::map<Index, std::vector<std::byte>>> written_;
  std::map<std::string, Array> joined_;
};

}  // namespace shardrun
