// `Transport` and `Mpi`, on the MPI library that the build found.
#include <mpi.h>

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "comm/mpi/turn.hpp"
#include "comm/transport.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

bool holds(int (*query)(int*)) {
  int answer = 0;
  query(&answer);
  return answer != 0;
}

/// A handle is a pointer in Open MPI, and an int in MPICH.
union Handle {
  Transport::Request request;
  MPI_Request native;
};

template <class Function, class... Arguments>
Transport::Request start(Function* function, Arguments... arguments) {
  Handle handle{};
  in_turn(function, arguments..., &handle.native);
  return std::bit_cast<Transport::Request>(handle);
}

template <class T>
int count_of(std::span<T> values) {
  return static_cast<int>(values.size());
}

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(MPI_Comm owned) : ranks_(owned) {
    in_turn(MPI_Comm_set_errhandler, ranks_, MPI_ERRORS_ARE_FATAL);
    in_turn(MPI_Comm_rank, ranks_, &rank_);
    in_turn(MPI_Comm_size, ranks_, &size_);
  }
  /// A Python object may outlive MPI.
  ~MpiTransport() override {
    if (!holds(MPI_Finalized)) in_turn(MPI_Comm_free, &ranks_);
  }
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  Request send(std::span<const std::byte> bytes, int to, int tag, bool waits) override {
    return start(waits ? MPI_Issend : MPI_Isend, bytes.data(), count_of(bytes), MPI_BYTE, to, tag,
                 ranks_);
  }

  Request receive(std::span<std::byte> room, int from, int tag) override {
    return start(MPI_Irecv, room.data(), count_of(room), MPI_BYTE, from, tag, ranks_);
  }

  std::optional<Envelope> probe(int from, int tag) override {
    int found = 0;
    MPI_Status message{};
    in_turn(MPI_Iprobe, from == kAny ? MPI_ANY_SOURCE : from, tag == kAny ? MPI_ANY_TAG : tag,
            ranks_, &found, &message);
    if (found == 0) return std::nullopt;
    int bytes = 0;
    in_turn(MPI_Get_count, &message, MPI_BYTE, &bytes);
    return Envelope{message.MPI_SOURCE, message.MPI_TAG, bytes};
  }

  bool is_complete(Request request) override {
    auto handle = std::bit_cast<Handle>(request);
    int done = 0;
    in_turn(MPI_Test, &handle.native, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  Request all_reduce(Index& value, Reduction reduction) override {
    const std::array<MPI_Op, 3> operations{MPI_MIN, MPI_MAX, MPI_SUM};
    return start(MPI_Iallreduce, MPI_IN_PLACE, &value, 1, MPI_INT64_T,
                 operations[std::to_underlying(reduction)], ranks_);
  }

  Request broadcast(std::span<std::byte> bytes, int from) override {
    return start(MPI_Ibcast, bytes.data(), count_of(bytes), MPI_BYTE, from, ranks_);
  }

  Request sum(std::span<double> values) override {
    return start(MPI_Ireduce, rank_ == 0 ? MPI_IN_PLACE : values.data(),
                 rank_ == 0 ? values.data() : nullptr, count_of(values), MPI_DOUBLE, MPI_SUM, 0,
                 ranks_);
  }

  std::unique_ptr<Transport> first(int count) override {
    MPI_Comm part = MPI_COMM_NULL;
    in_turn(MPI_Comm_split, ranks_, rank_ < count ? 0 : MPI_UNDEFINED, rank_, &part);
    return part == MPI_COMM_NULL ? nullptr : std::make_unique<MpiTransport>(part);
  }

 private:
  MPI_Comm ranks_;
  int rank_ = 0;
  int size_ = 1;
};

std::unique_ptr<Transport> duplicate(MPI_Comm communicator) {
  MPI_Comm copy = MPI_COMM_NULL;
  in_turn(MPI_Comm_dup, communicator, &copy);
  return std::make_unique<MpiTransport>(copy);
}

class Library final : public Mpi {
 public:
  [[nodiscard]] std::unique_ptr<Transport> initialise() const override {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    return duplicate(MPI_COMM_WORLD);
  }
  void finalise() const override { MPI_Finalize(); }
  void abort() const override { MPI_Abort(MPI_COMM_WORLD, 1); }

  [[nodiscard]] std::unique_ptr<Transport> connect(
      std::span<const std::byte> communicator) const override {
    MPI_Comm given = MPI_COMM_NULL;
    const bool fits = communicator.size() == sizeof(MPI_Comm);
    if (fits) std::memcpy(static_cast<void*>(&given), communicator.data(), sizeof(MPI_Comm));
    if (fits && given == MPI_COMM_NULL) return nullptr;
    if (!fits || !holds(MPI_Initialized) || holds(MPI_Finalized)) {
      refuse(
          "shardrun was built with {}, and the communicator is not from a running copy of that; "
          "initialise MPI first, and build both with the same MPI",
          version());
    }
    return duplicate(given);
  }

  [[nodiscard]] bool allows_threads() const override {
    int level = 0;
    MPI_Query_thread(&level);
    return level >= MPI_THREAD_SERIALIZED;
  }

  [[nodiscard]] std::recursive_timed_mutex& turn() const override { return mpi_turn; }

  [[nodiscard]] std::string version() const override {
    std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
  }
};

}  // namespace

const Mpi* shardrun_mpi() {
  static const Library library;
  return &library;
}

}  // namespace shardrun
