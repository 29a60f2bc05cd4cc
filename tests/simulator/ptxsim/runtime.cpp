// The CUDA runtime's API, in front of the real one. Work on a stream happens as late as CUDA
// allows, so that a missing wait gives a wrong result.
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <unistd.h>
#include <zstd.h>

#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <print>
#include <sstream>
#include <utility>

#include "ptx.hpp"

struct CUstream_st {
  std::deque<std::function<void()>> pending;
  std::size_t done = 0;
  bool was_asked = false;

  [[nodiscard]] std::size_t end() const { return done + pending.size(); }
  void run_until(std::size_t count) {
    while (done < count) {
      const auto work = std::move(pending.front());
      pending.pop_front(), ++done;
      work();
    }
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::size_t count = 0;
};

namespace ptxsim {
namespace {

constexpr int kMostSharedBytes = 227 << 10;

long setting(const char* name, long otherwise) {
  return (std::getenv(name) != nullptr) ? std::stol(std::getenv(name)) : otherwise;
}
long architecture() {
  return setting("PTXSIM_ARCH", 90);
}
std::size_t memory_bytes() {
  return setting("PTXSIM_MEMORY_MIB", 4096) << 20;
}

struct Binary {
  const char* image;
  std::unique_ptr<Module> module;
  int architecture = 0;
};

struct Function {
  Binary* binary;
  std::string name;
  std::optional<Kernel> kernel;
  int most_dynamic_shared = -1;
};

/// Never destroyed: other libraries call in while the process ends.
struct State {
  std::recursive_mutex mutex;
  std::map<Word, Allocation> allocations;
  std::map<const void*, Function> functions, variables;
  std::vector<cudaStream_t> streams{new CUstream_st};
  Word next_address = Word{0x10} << 40;
  std::size_t used = 0;
};
State& state() {
  static State& one = *new State;
  return one;
}
auto lock() {
  return std::scoped_lock(state().mutex);
}

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_device = 0;
thread_local std::vector<cudaLaunchConfig_t> configurations;

cudaError_t error(cudaError_t code) {
  return last_error = code;
}

[[noreturn]] void die(const std::string& message) {
  std::println(stderr, "ptxsim: {}", message);
  _exit(99);
}

template <class... Fields>
void log(const char* event, const Fields&... fields) {
  static std::FILE* const file =
      std::getenv("PTXSIM_LOG") ? std::fopen(std::getenv("PTXSIM_LOG"), "a") : nullptr;
  if (file == nullptr) return;
  std::ostringstream line;
  line << R"({"event": ")" << event << '"';
  ((line << ", \"" << fields.first << "\": " << fields.second), ...);
  std::fprintf(file, "%s}\n", line.str().c_str()), std::fflush(file);
}

/// A fat binary is a header and a list of entries. This takes the newest PTX that the GPU can run.
Module& module_of(Binary& binary) {
  if (binary.module) return *binary.module;
  const auto field = [](const char* at, int bytes) {
    Word value = 0;
    return std::memcpy(&value, at, bytes), value;
  };
  std::string text;
  const char* entry = binary.image + field(binary.image + 6, 2);
  for (const char* end = entry + field(binary.image + 8, 8); entry < end;
       entry += field(entry + 4, 4) + field(entry + 8, 8)) {
    const int target = field(entry + 28, 4);
    if (field(entry, 2) != 1 || target > architecture() || target < binary.architecture) continue;
    const char* body = entry + field(entry + 4, 4);
    const Word packed = field(entry + 16, 4);
    binary.architecture = target;
    text = packed == 0 ? std::string(body) : std::string(field(entry + 56, 8), 0);
    if (packed != 0 &&
        (ZSTD_isError(ZSTD_decompress(text.data(), text.size(), body, packed)) != 0u))
      die("compile with -Xfatbin=-compress=false");
  }
  if (text.empty()) die("no PTX for this GPU: compile for a virtual architecture too");
  return *(binary.module = std::make_unique<Module>(std::move(text)));
}

std::string readable(const std::string& name) {
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

Function& function_of(const void* handle) {
  Function& function = state().functions.at(handle);
  try {
    if (!function.kernel) function.kernel = module_of(*function.binary).kernel(function.name);
  } catch (const std::exception& fault) {
    die("cannot parse " + readable(function.name) + ": " + fault.what());
  }
  if (function.most_dynamic_shared < 0)
    function.most_dynamic_shared = kDynamicShared - function.kernel->shared_bytes;
  return function;
}

/// The default streams, and all that block on them, are one queue.
cudaStream_t queue_of(cudaStream_t stream) {
  return reinterpret_cast<Word>(stream) <= 2 ? state().streams[0] : stream;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const auto held = lock();
  queue_of(stream)->pending.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t wait_for(cudaStream_t stream, std::size_t count = SIZE_MAX) {
  const auto held = lock();
  stream = queue_of(stream);
  count = std::min(count, stream->end());
  if (stream->done < count) log("wait");
  stream->run_until(count);
  return cudaSuccess;
}

const Allocation* find(const void* data, std::size_t size) {
  return find_allocation(reinterpret_cast<Word>(data), size);
}

std::byte* view(const void* data, std::size_t size) {
  const Allocation* found = find(data, size);
  if (found == nullptr) die("a copy, memset or library call reaches outside its allocation");
  return found->data + (reinterpret_cast<Word>(data) - found->address);
}

void release(void* data) {
  const auto held = lock();
  if (data == nullptr) return;
  const auto found = state().allocations.find(reinterpret_cast<Word>(data));
  if (found == state().allocations.end()) die("freeing what is not allocated");
  if (!found->second.is_host) state().used -= found->second.size;
  std::free(found->second.data);
  state().allocations.erase(found);
}

cudaError_t copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                      std::size_t width, std::size_t height, cudaMemcpyKind kind,
                      cudaStream_t stream) {
  const auto held = lock();
  if (width * height == 0) return cudaSuccess;
  const std::size_t to_size = (height - 1) * to_pitch + width,
                    from_size = (height - 1) * from_pitch + width;
  const Allocation *target = find(to, 1), *source = find(from, 1);
  const bool to_device = (target != nullptr) && !target->is_host,
             from_device = (source != nullptr) && !source->is_host;
  if (kind != cudaMemcpyDefault &&
      kind != static_cast<int>(to_device) + 2 * static_cast<int>(from_device))
    die("a copy's pointers do not match its direction");
  log(to_device == from_device                     ? "copy"
      : (target == nullptr) || (source == nullptr) ? "pageable_copy"
                                                   : "pinned_copy",
      std::pair("bytes", width * height), std::pair("up", to_device));
  const auto* bytes = static_cast<const std::byte*>(from);
  const auto staged = std::make_shared<std::vector<std::byte>>(
      bytes, (source != nullptr) ? bytes : bytes + from_size);
  enqueue(stream, [=] {
    std::byte* out = target ? view(to, to_size) : static_cast<std::byte*>(to);
    const std::byte* in = source ? view(from, from_size) : staged->data();
    for (std::size_t row = 0; row < height; ++row)
      std::memmove(out + row * to_pitch, in + row * from_pitch, width);
  });
  return (target != nullptr) ? cudaSuccess : wait_for(stream);
}

}  // namespace

const Allocation* find_allocation(Word address, std::size_t size) {
  auto found = state().allocations.upper_bound(address);
  if (found == state().allocations.begin()) return nullptr;
  const Allocation& allocation = (--found)->second;
  return address + size <= allocation.address + allocation.size ? &allocation : nullptr;
}

/// Device addresses are unmapped on the host and never reused, so that a stray access faults.
const Allocation& allocate(std::size_t size) {
  auto* data = static_cast<std::byte*>(std::aligned_alloc(256, size / 256 * 256 + 256));
  std::memset(data, 0xFF, size);
  const Word address = state().next_address;
  state().next_address += size / 4096 * 4096 + 8192;
  state().used += size;
  return state().allocations[address] = {address, size, data};
}

}  // namespace ptxsim

using namespace ptxsim;

// The names are CUDA's, and device addresses are numbers here.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, *-no-int-to-ptr)
extern "C" {

/// For stand-ins of cuBLAS, NCCL and the like: the host's view of device memory, once the
/// stream's earlier work is done. Call it once for each buffer of a call.
void* ptxsim_view(const void* data, std::size_t size, cudaStream_t stream) {
  const auto held = lock();
  queue_of(stream)->run_until(queue_of(stream)->end());
  log("library", std::pair("bytes", size));
  return view(data, size);
}

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new Binary{static_cast<const char**>(wrapper)[1]});
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) {
  return 1;
}
void __cudaRegisterFunction(void** binary, const char* handle, char*, const char* name, int, void*,
                            void*, void*, void*, int*) {
  state().functions[handle] = {reinterpret_cast<Binary*>(binary), name};
}
void __cudaRegisterVar(void** binary, char* handle, char*, const char* name, int, std::size_t, int,
                       int) {
  state().variables[handle] = {reinterpret_cast<Binary*>(binary), name};
}
cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  const auto held = lock();
  const Function& variable = state().variables.at(symbol);
  return *address = reinterpret_cast<void*>(module_of(*variable.binary).address_of(variable.name)),
         cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared,
                                     cudaStream_t stream) {
  return configurations.push_back({grid, block, shared, stream}), 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared,
                                       cudaStream_t* stream) {
  const cudaLaunchConfig_t top = configurations.back();
  *grid = top.gridDim, *block = top.blockDim, *shared = top.dynamicSmemBytes, *stream = top.stream;
  return configurations.pop_back(), cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* handle) {
  return *kernel = handle, cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared, cudaStream_t stream) {
  const auto held = lock();
  const Function& function = function_of(handle);
  const Kernel& kernel = *function.kernel;
  const Word threads = Word{block.x} * block.y * block.z, blocks = Word{grid.x} * grid.y * grid.z;
  if (threads * blocks == 0 || threads > Word(kernel.most_threads) || block.z > 64 ||
      grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
    return error(cudaErrorInvalidConfiguration);
  if (shared > std::size_t(function.most_dynamic_shared)) return error(cudaErrorInvalidValue);
  std::vector<std::byte> params(kernel.param_bytes);
  for (std::size_t i = 0; i < kernel.params.size(); ++i)
    std::memcpy(&params[kernel.params[i].offset], arguments[i], kernel.params[i].size);
  return enqueue(stream, [=, &kernel] {
    try {
      const Counts c =
          launch(kernel, {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared}, params);
      using std::pair;
      log("kernel", pair("name", '"' + readable(kernel.name) + '"'), pair("blocks", blocks),
          pair("threads", threads * blocks), pair("instructions", c.instructions),
          pair("active_lanes", c.active_lanes), pair("fp64_instructions", c.fp64_instructions),
          pair("mma_products", c.mma_products), pair("global_bytes", c.global_bytes),
          pair("sector_bytes", c.sector_bytes), pair("global_atomics", c.global_atomics),
          pair("shared_requests", c.shared_requests),
          pair("shared_wavefronts", c.shared_wavefronts), pair("local_bytes", c.local_bytes));
    } catch (const Fault& fault) {
      die(std::string(fault.what()) + "\n  in " + readable(kernel.name));
    }
  });
}
cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* handle, void** arguments) {
  return cudaLaunchKernel(handle, c->gridDim, c->blockDim, arguments, c->dynamicSmemBytes,
                          c->stream);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t work, void* data) {
  return enqueue(stream, [=] { work(data); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* handle) {
  const auto held = lock();
  const Function& function = function_of(handle);
  *attributes = {};
  attributes->sharedSizeBytes = function.kernel->shared_bytes,
  attributes->maxThreadsPerBlock = function.kernel->most_threads;
  attributes->ptxVersion = attributes->binaryVersion = function.binary->architecture;
  attributes->maxDynamicSharedSizeBytes = function.most_dynamic_shared;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void* handle, cudaFuncAttribute name, int value) {
  const auto held = lock();
  if (name != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  int most = 0;
  cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
  if (value + function_of(handle).kernel->shared_bytes > std::size_t(most))
    return error(cudaErrorInvalidValue);
  return function_of(handle).most_dynamic_shared = value, cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* handle,
                                                                   int threads, std::size_t shared,
                                                                   unsigned) {
  const auto held = lock();
  return *blocks = std::min<int>(1024 / threads,
                                 (kMostSharedBytes + 1024) /
                                     (shared + function_of(handle).kernel->shared_bytes + 1024)),
         cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* handle,
                                                          int threads, std::size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, handle, threads, shared, 0);
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}
cudaError_t cudaPeekAtLastError() {
  return last_error;
}
cudaError_t cudaDriverGetVersion(int* version) {
  return *version = CUDART_VERSION, cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) {
  return (*count = setting("PTXSIM_DEVICES", 1)) > 0 ? cudaSuccess : error(cudaErrorNoDevice);
}
cudaError_t cudaGetDevice(int* device) {
  return *device = current_device, cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= setting("PTXSIM_DEVICES", 1)) return error(cudaErrorInvalidDevice);
  return current_device = device, cudaSuccess;
}
/// A context is a device's number plus one.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  if (std::string_view(name) == "cuCtxGetCurrent")
    *function =
        reinterpret_cast<void*>(+[](Word* context) { return *context = current_device + 1, 0; });
  else if (std::string_view(name) == "cuCtxSetCurrent")
    *function =
        reinterpret_cast<void*>(+[](Word context) { return current_device = context - 1, 0; });
  else
    die(std::string(name) + " is not simulated");
  return cudaSuccess;
}
#if CUDART_VERSION < 12050
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, flags, status);
}
#endif
cudaError_t cudaDeviceCanAccessPeer(int* reaches, int, int) {
  return *reaches = 1, cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
  *p = {};
  std::snprintf(p->name, sizeof(p->name), "simulated GPU (sm_%ld)", architecture());
  p->uuid.bytes[0] = device;
  p->pciBusID = setting("PTXSIM_MIG", 0) != 0 ? 0 : device;
  p->major = architecture() / 10, p->minor = architecture() % 10;
  p->multiProcessorCount = setting("PTXSIM_SMS", 132), p->totalGlobalMem = memory_bytes(),
  p->l2CacheSize = 50 << 20;
  p->warpSize = kLanes, p->maxThreadsPerBlock = 1024, p->maxThreadsPerMultiProcessor = 2048,
  p->regsPerBlock = 65536;
  p->maxGridSize[0] = INT32_MAX, p->maxGridSize[1] = p->maxGridSize[2] = 65535;
  p->sharedMemPerBlock = kDynamicShared;
  p->sharedMemPerBlockOptin = p->major == 9 ? kMostSharedBytes
                                            : (architecture() == 80 ? 163
                                               : p->major < 8       ? 64
                                                                    : 99)
                                                  << 10;
  p->sharedMemPerMultiprocessor = p->sharedMemPerBlockOptin + 1024;
  p->unifiedAddressing = p->memoryPoolsSupported = p->canMapHostMemory = p->hostRegisterSupported =
      1;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, device);
  const std::map<int, std::size_t> known{
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMaxGridDimX, INT32_MAX},
      {cudaDevAttrMaxGridDimY, 65535},
      {cudaDevAttrWarpSize, kLanes},
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, 1024},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrMemoryPoolsSupported, 1},
      {cudaDevAttrSingleToDoublePrecisionPerfRatio, architecture() % 10 == 0 ? 2 : 64}};
  if (!known.contains(name)) die("device attribute " + std::to_string(name) + " is not simulated");
  return *value = known.at(name), cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return *total = memory_bytes(), *free = *total - state().used, cudaSuccess;
}
cudaError_t cudaMalloc(void** data, std::size_t size) {
  const auto held = lock();
  if (state().used + size > memory_bytes()) cudaDeviceSynchronize();  // Some frees may be waiting.
  if (state().used + size > memory_bytes()) return error(cudaErrorMemoryAllocation);
  return *data = reinterpret_cast<void*>(allocate(size).address), cudaSuccess;
}
cudaError_t cudaMallocAsync(void** data, std::size_t size, cudaStream_t) {
  return cudaMalloc(data, size);
}
cudaError_t cudaMallocFromPoolAsync(void** data, std::size_t size, cudaMemPool_t, cudaStream_t) {
  return cudaMalloc(data, size);
}
cudaError_t cudaFree(void* data) {
  return cudaDeviceSynchronize(), release(data), cudaSuccess;
}
cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  return enqueue(stream, [=] { release(data); });
}
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  return *pool = nullptr, cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) {
  return cudaSuccess;
}
cudaError_t cudaHostRegister(void* data, std::size_t size, unsigned) {
  const auto held = lock();
  return state().allocations[reinterpret_cast<Word>(data)] = {reinterpret_cast<Word>(data), size,
                                                              static_cast<std::byte*>(data), true},
         cudaSuccess;
}
cudaError_t cudaHostUnregister(void* data) {
  const auto held = lock();
  return state().allocations.erase(reinterpret_cast<Word>(data)) == 1
             ? cudaSuccess
             : error(cudaErrorHostMemoryNotRegistered);
}
cudaError_t cudaHostAlloc(void** data, std::size_t size, unsigned) {
  return cudaHostRegister(*data = std::aligned_alloc(256, size / 256 * 256 + 256), size, 0);
}
cudaError_t cudaMallocHost(void** data, std::size_t size) {
  return cudaHostAlloc(data, size, 0);
}
cudaError_t cudaFreeHost(void* data) {
  return cudaFree(data);
}
cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  return *device = host, cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const auto held = lock();
  const Allocation* found = find(data, 1);
  *attributes = {(found == nullptr) ? cudaMemoryTypeUnregistered
                 : found->is_host   ? cudaMemoryTypeHost
                                    : cudaMemoryTypeDevice,
                 current_device};
  if (found != nullptr) attributes->devicePointer = const_cast<void*>(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height, kind, stream);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return copy_rows(to, size, from, size, size, 1, kind, stream);
}
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind, nullptr), wait_for(nullptr);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, std::size_t size,
                                    std::size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  void* to = nullptr;
  return cudaGetSymbolAddress(&to, symbol),
         cudaMemcpyAsync(static_cast<char*>(to) + offset, from, size, kind, stream);
}
cudaError_t cudaMemsetAsync(void* data, int value, std::size_t size, cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  return enqueue(stream, [=] {
    std::memset(view(data, size), value, size), log("memset", std::pair("bytes", size));
  });
}
cudaError_t cudaMemset(void* data, int value, std::size_t size) {
  return cudaMemsetAsync(data, value, size, nullptr);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto held = lock();
  return *stream = ((flags & cudaStreamNonBlocking) != 0u)
                       ? state().streams.emplace_back(new CUstream_st)
                       : state().streams[0],
         cudaSuccess;
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return wait_for(stream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return wait_for(stream);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto held = lock();
  stream = queue_of(stream);
  return (stream->was_asked = !stream->was_asked && !stream->pending.empty()) ? cudaErrorNotReady
                                                                              : wait_for(stream);
}
cudaError_t cudaDeviceSynchronize() {
  const auto held = lock();
  for (cudaStream_t stream : state().streams) wait_for(stream);
  return cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return *event = new CUevent_st, cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return delete event, cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  return *event = {queue_of(stream), queue_of(stream)->end()}, cudaSuccess;
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(event->stream, event->count);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return cudaEventSynchronize(event);
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return *milliseconds = 0, cudaSuccess;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return enqueue(stream,
                 [awaited = *event] { queue_of(awaited.stream)->run_until(awaited.count); });
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, *-no-int-to-ptr)
