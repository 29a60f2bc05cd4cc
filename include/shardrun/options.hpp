// Options are data: help, validation and the report all derive from one declaration.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shardrun/array.hpp"

namespace shardrun {

enum class Kind : std::uint8_t {
  Flag,
  Integer,
  Real,
  Size,
  Choice,
  Text,
  Path,
  Array,
  /// May be repeated; gives Texts.
  Texts,
  /// NAME=ARRAY, which may be repeated; gives NamedArrays.
  NamedArrays,
  /// A file with named columns; gives NamedArrays.
  Table
};

using Texts = std::vector<std::string>;

struct Option {
  std::string name;
  Kind kind = Kind::Flag;
  /// What help shows for the value. A choice lists its values here, as "dot|cosine|l2".
  std::string value{};
  std::string help{};
  /// The default, as a user would type it.
  std::string fallback{};
  bool required = false;
  /// The range of an integer.
  Index least = 0;
  Index most = std::numeric_limits<Index>::max();
  /// Whether an array option takes "-" for requests on standard input.
  bool takes_requests = false;
  /// Whether an array option takes a plain number too.
  bool takes_number = false;
  /// Whether any shape suits an array option, so that a file with two readings must be refused.
  bool takes_any_shape = false;
  /// A choice that gives the same results as none, so that a checkpoint made without it resumes.
  std::string same_as_absent{};
  /// Whether a path affects only how results are shown, so that it may change on resuming.
  bool is_only_shown = false;
  /// Whether a prepared job takes it with each call, and not once at the start.
  bool is_per_call = false;
  /// Whether every rank reads all of an array, so that their copies must be equal.
  bool is_replicated = false;
  /// Whether the job's GPU code reads an array in place if it lies there. Otherwise it is copied to
  /// the host first.
  bool is_read_on_gpu = false;
  /// Whether an array option takes complex numbers too.
  bool takes_complex = false;
};

inline Option required_array(const char* name, const char* help) {
  return {name, Kind::Array, "ARRAY", help, "", true};
}

/// A size of a generator.
inline Option count_option(const char* name, const char* help, const char* fallback, Index least,
                           Index most) {
  return {name, Kind::Integer, "N", help, fallback, false, least, most};
}

inline Option or_number(Option option) {
  option.takes_number = true;
  return option;
}

inline Option per_call(Option option) {
  option.is_per_call = true;
  return option;
}

inline Option read_on_gpu(Option option) {
  option.is_read_on_gpu = true;
  return option;
}

inline Option seed_option() {
  return {"seed", Kind::Integer, "S", "The same seed gives the same files", "0"};
}

/// Values by option name. Text is parsed, and files are opened, when `resolve` checks them.
class Arguments {
 public:
  using Value = std::variant<bool, Index, double, std::string, Array, Texts, NamedArrays>;

  Arguments() = default;
  Arguments(std::initializer_list<std::pair<const std::string, Value>> values) : values_(values) {}

  void set(const std::string& name, Value value) {
    values_[name] = std::move(value);
    defaults_.erase(name);
  }
  /// Whether `resolve` filled it in.
  [[nodiscard]] bool is_default(const std::string& name) const { return defaults_.contains(name); }
  template <class T>
  Arguments& set_if(const std::string& name, const std::optional<T>& value) {
    if (value) set(name, *value);
    return *this;
  }
  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }

  template <class T>
  [[nodiscard]] bool holds(const std::string& name) const {
    return has(name) && std::holds_alternative<T>(values_.at(name));
  }

  template <class T>
  [[nodiscard]] const T& get(const std::string& name) const {
    return std::get<T>(values_.at(name));
  }

  [[nodiscard]] bool flag(const std::string& name) const { return has(name) && get<bool>(name); }

  /// Calls `visit(option, array)` for each array, those among named arrays too.
  template <class Self, class Visit>
  static void for_each_array(Self& arguments, const Visit& visit) {
    for (auto& [name, value] : arguments.values_) {
      if (auto* array = std::get_if<Array>(&value)) visit(name, *array);
      if (auto* named = std::get_if<NamedArrays>(&value)) {
        for (auto& column : *named) visit(name, column.second);
      }
    }
  }

  /// These arguments checked against `options`, typed by their kinds, with defaults filled in.
  [[nodiscard]] Arguments resolve(const std::vector<Option>& options, int threads = 1) const;

 private:
  std::map<std::string, Value> values_;
  std::set<std::string> defaults_;
};

/// Parses the whole of `text` as a decimal number, or returns false.
bool parse_number(std::string_view text, double& value);

}  // namespace shardrun
