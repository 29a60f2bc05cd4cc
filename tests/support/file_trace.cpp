// Preloaded, this appends a line to $FILE_TRACE for each write, sync and rename of a run's results.
// With $FILE_SYSTEM set to a magic number, every folder seems to be on that file system.
// The shell command $THEN_RUN runs once, just after a file named $AFTER_OPENING has been opened.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <string>
#include <utility>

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

std::filesystem::path path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink(std::format("/proc/self/fd/{}", descriptor), ignored);
}

void trace(const char* call, int descriptor) {
  trace(call, path_of(descriptor));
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

extern "C" int fstat(int descriptor, struct stat* status) noexcept {
  static bool has_run = false;
  const char* name = std::getenv("AFTER_OPENING");
  const char* command = std::getenv("THEN_RUN");
  if (name != nullptr && command != nullptr && path_of(descriptor).filename() == name &&
      !std::exchange(has_run, true))
    std::ignore = std::system(std::format("unset LD_PRELOAD; {}", command).c_str());
  return original(fstat, "fstat")(descriptor, status);
}

extern "C" int statfs(const char* path, struct statfs* system) noexcept {
  const int result = original(statfs, "statfs")(path, system);
  if (const char* magic = std::getenv("FILE_SYSTEM")) system->f_type = std::stol(magic, nullptr, 0);
  return result;
}
// NOLINTEND(bugprone-exception-escape)
