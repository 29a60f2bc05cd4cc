// Safe calls into the HDF5 library.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>

#include "shardrun/error.hpp"

namespace shardrun {

/// HDF5 may not be built for threads. While this lives, it keeps its errors to itself.
class Turn {
 public:
  Turn() {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  ~Turn() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  static inline std::mutex shared_mutex;
  std::scoped_lock<std::mutex> lock_{shared_mutex};
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Passes on a call's result, or refuses the file in HDF5's own words.
template <class T>
T checked(T result, const std::string& name, const char* remedy = "copy or save it again") {
  if (result >= 0) return result;
  std::string cause;
  const auto take_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_innermost, &cause);
  if (cause.find("lock") != std::string::npos && cause.find("block") == std::string::npos)
    remedy =
        "close it in the program that writes it, or on a file system without locks set "
        "HDF5_USE_FILE_LOCKING=FALSE";
  refuse("cannot read {} as HDF5: {}; {}", name, cause.substr(0, 200), remedy);
}

class Handle {
 public:
  Handle(hid_t id, const std::string& name, const char* remedy = "copy or save it again")
      : id_(checked(id, name, remedy)) {}
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

}  // namespace shardrun
