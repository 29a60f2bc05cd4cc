#include "io/text/text_file.hpp"

#include <zlib.h>

#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

bool is_gzip(const std::string& path) {
  return path.ends_with(".gz") || path.ends_with(".GZ");
}

std::shared_ptr<const Mapping> map_text(const std::string& path) {
  const File given = File::for_reading(path);
  if (!is_gzip(path)) return std::make_shared<const Mapping>(given);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> packed(gzopen(path.c_str(), "rbe"), gzclose);
  if (!packed) refuse("cannot open {}: {}", path, system_message());
  gzbuffer(packed.get(), 256 * kKiB);
  const File unpacked = File::temporary("");
  std::string piece(kMiB, '\0');
  for (Index size = 0;;) {
    const int count = gzread(packed.get(), piece.data(), piece.size());
    int status = Z_OK;
    const char* cause = gzerror(packed.get(), &status);
    if (status != Z_OK) refuse("{} is truncated or damaged ({}); copy it again", path, cause);
    if (count == 0) return std::make_shared<const Mapping>(unpacked);
    const std::string_view text(piece.data(), count);
    if (size == 0) text_body(path, text);  // It refuses a binary file before that fills the disk.
    unpacked.write(size, std::as_bytes(std::span(text)));
    size += count;
  }
}

std::vector<std::string_view> pages_of_lines(std::string_view text) {
  constexpr std::size_t kPageBytes = 128 * kKiB;
  std::vector<std::string_view> pages;
  while (!text.empty()) {
    std::string_view after = text.substr(std::min(kPageBytes, text.size()) - 1);
    take_line(after);
    pages.emplace_back(text.data(), after.data());
    text = after;
  }
  return pages;
}

}  // namespace shardrun
