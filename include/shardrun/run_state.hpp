// What a run carries from one step of a sweep to the next, and so into a checkpoint.
#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace shardrun {

class RunState {
 public:
  using Bytes = std::span<const std::byte>;

  /// Empty at first, unless `restore` gave it contents. A name always has the same type.
  template <class T>
  std::vector<T>& get(const std::string& name) {
    static_assert(std::is_trivially_copyable_v<T>);
    Entry& entry = entries_[name];
    if (!entry.values) {
      const Bytes saved = entry.bytes ? entry.bytes() : Bytes();
      auto values = std::make_shared<std::vector<T>>(saved.size() / sizeof(T));
      if (!saved.empty())
        std::memcpy(static_cast<void*>(values->data()), saved.data(), saved.size());
      entry = {values, [held = values.get()] { return std::as_bytes(std::span(*held)); }};
    }
    return *static_cast<std::vector<T>*>(entry.values.get());
  }

  /// `saved` must outlive this.
  void restore(const std::string& name, Bytes saved) {
    entries_[name] = {nullptr, [saved] { return saved; }};
  }

  void for_each(const std::function<void(const std::string&, Bytes)>& visit) const {
    for (const auto& [name, entry] : entries_) visit(name, entry.bytes());
  }

 private:
  struct Entry {
    std::shared_ptr<void> values;
    std::function<Bytes()> bytes;
  };
  std::map<std::string, Entry> entries_;
};

}  // namespace shardrun
