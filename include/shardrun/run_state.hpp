// What a run carries from one step of a sweep to the next, and so into a checkpoint.
#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "shardrun/error.hpp"

namespace shardrun {

class RunState {
 public:
  using Bytes = std::span<const std::byte>;

  /// Empty at first, unless `restore` gave it contents. It fails if the name has another type.
  template <class T>
  std::vector<T>& get(const std::string& name) {
    static_assert(std::is_trivially_copyable_v<T>);
    Entry& entry = entries_[name];
    if (entry.type == nullptr) {
      const auto values = std::make_shared<std::vector<T>>();
      const auto assign = [name, held = values.get()](Index item_bytes, Bytes saved) {
        if (saved.size() % sizeof(T) != 0 || (item_bytes > 0 && item_bytes != kBytes<T>))
          refuse("the checkpoint holds '{}' in another type; remove its folder to start afresh",
                 name);
        held->resize(saved.size() / sizeof(T));
        if (!saved.empty())
          std::memcpy(static_cast<void*>(held->data()), saved.data(), saved.size());
      };
      if (entry.bytes) assign(entry.item_bytes, entry.bytes());
      entry = {values, &typeid(T), kBytes<T>,
               [held = values.get()] { return std::as_bytes(std::span(*held)); }, assign};
    }
    if (*entry.type != typeid(T)) fail("the job uses its state '{}' with two types", name);
    return *static_cast<std::vector<T>*>(entry.values.get());
  }

  /// `saved` must outlive this, unless `owner` keeps it alive. `item_bytes` is 0 if unknown.
  void restore(const std::string& name, Index item_bytes, Bytes saved,
               std::shared_ptr<void> owner = nullptr) {
    Entry& entry = entries_[name];
    // A job may have taken it in its constructor.
    if (entry.type != nullptr) return entry.assign(item_bytes, saved);
    entry = {std::move(owner), nullptr, item_bytes, [saved] { return saved; }, nullptr};
  }

  void erase(const std::string& name) { entries_.erase(name); }

  void for_each(
      const std::function<void(const std::string&, Index item_bytes, Bytes)>& visit) const {
    for (const auto& [name, entry] : entries_) visit(name, entry.item_bytes, entry.bytes());
  }

 private:
  struct Entry {
    std::shared_ptr<void> values;
    /// Null until `get` has been called.
    const std::type_info* type = nullptr;
    Index item_bytes = 0;
    std::function<Bytes()> bytes;
    std::function<void(Index item_bytes, Bytes)> assign;
  };
  std::map<std::string, Entry> entries_;
};

}  // namespace shardrun
