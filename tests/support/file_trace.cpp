// Preloaded, this appends a line to $FILE_TRACE for each write, sync and rename of a run's results.
// With $FILE_SYSTEM set to a magic number, every folder seems to be on that file system.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <string>

namespace {

template <class Function>
Function* original(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void trace(const char* call, const std::string& path) {
  const char* log = std::getenv("FILE_TRACE");
  if (log == nullptr || !path.starts_with(std::filesystem::path(log).parent_path().string()))
    return;
  const std::string line = std::format("{} {} {}\n", getpid(), call, path);
  const int file = open(log, O_WRONLY | O_APPEND | O_CREAT, 0600);
  std::ignore = original(write, "write")(file, line.data(), line.size());
  close(file);
}

void trace(const char* call, int descriptor) {
  std::error_code ignored;
  trace(call, std::filesystem::read_symlink(std::format("/proc/self/fd/{}", descriptor), ignored));
}

}  // namespace

// NOLINTBEGIN(bugprone-exception-escape)
extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  trace("write", descriptor);
  return original(pwrite, "pwrite")(descriptor, bytes, count, offset);
}

extern "C" int fflush(FILE* stream) {
  if (stream != nullptr) trace("write", fileno(stream));
  return original(fflush, "fflush")(stream);
}

extern "C" int fsync(int descriptor) {
  trace("sync", descriptor);
  return original(fsync, "fsync")(descriptor);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  trace("rename", from);
  return original(rename, "rename")(from, to);
}

extern "C" int statfs(const char* path, struct statfs* system) noexcept {
  const int result = original(statfs, "statfs")(path, system);
  if (const char* magic = std::getenv("FILE_SYSTEM")) system->f_type = std::stol(magic, nullptr, 0);
  return result;
}
// NOLINTEND(bugprone-exception-escape)
