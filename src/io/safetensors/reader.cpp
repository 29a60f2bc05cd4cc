// A 64-bit length, a JSON header of that length, and then the tensors' bytes.
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "io/formats.hpp"
#include "io/strided.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kLengthBytes = 8;
constexpr Index kMostJsonBytes = 16 * kMiB;

[[noreturn]] void refuse_safetensors(const std::string& path) {
  refuse("{} is truncated, or its safetensors header is damaged; copy or save it again", path);
}

Array open_tensor(const std::string& name, const std::shared_ptr<const Mapping>& mapping,
                  Index data_start, const std::string& type, const Shape& shape, Range bytes) {
  static const std::map<std::string, DType> types{
      {"BOOL", {'b', 1}}, {"U8", {'u', 1}},  {"I8", {'i', 1}},   {"U16", {'u', 2}},
      {"I16", {'i', 2}},  {"U32", {'u', 4}}, {"I32", {'i', 4}},  {"U64", {'u', 8}},
      {"I64", {'i', 8}},  {"F16", {'f', 2}}, {"BF16", {'u', 2}}, {"F32", {'f', 4}},
      {"F64", {'f', 8}}};
  const auto found = types.find(type);
  if (found == types.end())
    refuse("{} has the type {}; save real numbers of 16 bits or more, or integers", name,
           excerpt(type));
  if (bytes.begin < 0 || bytes.begin > bytes.end || bytes.end > std::ssize(mapping->bytes()) ||
      bytes.size() != claimed_bytes(name, found->second, shape))
    refuse_safetensors(name);
  const Array array = mapped_array(name, mapping, data_start + bytes.begin, found->second, shape);
  return type == "BF16" ? widened_bfloat16(array) : array;
}

}  // namespace

Container list_safetensors(const std::string& path) {
  const auto mapping = std::make_shared<const Mapping>(File::for_reading(path));
  const std::string_view file = mapping->text();
  Index length = -1;
  if (std::ssize(file) >= kLengthBytes) std::memcpy(&length, file.data(), kLengthBytes);
  if (length < 0 || length > std::ssize(file) - kLengthBytes) refuse_safetensors(path);
  if (length > kMostJsonBytes)
    refuse("{} has a header of over {}; save fewer tensors in it", path,
           format_size(kMostJsonBytes));
  const auto check = [&](int depth, nlohmann::json::parse_event_t event,
                         const nlohmann::json& value) {
    const bool is_value = event == nlohmann::json::parse_event_t::value;
    if (depth > 3 || (depth == 3 && is_value && !value.is_number_unsigned()))
      refuse_safetensors(path);
    return true;
  };
  Container found;
  try {
    const auto header = nlohmann::json::parse(file.substr(kLengthBytes, length), check);
    for (const auto& [key, tensor] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (key == "__metadata__") continue;
      const auto& offsets = tensor.at("data_offsets");
      found.emplace_back(
          key,
          [=, name = fmt::format("{}:{}", path, key), type = tensor.at("dtype").get<std::string>(),
           shape = tensor.at("shape").get<Shape>(), bytes = Range{offsets.at(0), offsets.at(1)}] {
            return open_tensor(name, mapping, kLengthBytes + length, type, shape, bytes);
          });
    }
  } catch (const nlohmann::json::exception&) {
    refuse_safetensors(path);
  }
  return found;
}

}  // namespace shardrun
