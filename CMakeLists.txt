cmake_minimum_required(VERSION 4.4)
project(shardrun VERSION 0.2.0 LANGUAGES C CXX)
# Packaged cross-compilers lag a release behind.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
    AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "shardrun needs GCC 16 or later: name it in the variables CC and CXX")
endif()

option(SHARDRUN_CUDA "Build the CUDA module if the toolkit and NCCL are found" ON)
option(SHARDRUN_AVX512 "On x86-64, build kernels for AVX-512 beside those for older processors" ON)
option(SHARDRUN_PYTHON "Build the Python package, which needs nanobind" OFF)
option(SHARDRUN_TESTS "Build the tests" OFF)
option(SHARDRUN_SANITIZE "Build with ASan and UBSan, for CPUs only" OFF)
option(SHARDRUN_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# A search path that CMake must rewrite on installing is padded with empty entries, and those make
# the loader take libraries from the working directory. So one path serves both trees.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}" "$ORIGIN/../lib")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  # Where other wheels put Arrow and NVIDIA's libraries.
  list(APPEND CMAKE_INSTALL_RPATH $ORIGIN/../../pyarrow $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/nccl/lib)
  # Python has usually loaded the system's libstdc++, which is older than this compiler's.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL)
endif()

set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "")
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(cxxopts 3.1 REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(FFTW_INCLUDE_DIR fftw3.h REQUIRED)
find_library(FFTW_LIBRARY fftw3 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_package(ZLIB REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-semantic-interposition>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wno-psabi>")
# GCC collects its garbage less often, which saves a tenth of its time.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=524288>)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SHARDRUN_WERROR})
add_link_options(LINKER:--as-needed)
if(SHARDRUN_SANITIZE)
  add_compile_options(-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# Highway's targets: 128 bits, AVX2 and AVX-512.
add_library(shardrun_simd INTERFACE)
target_link_libraries(shardrun_simd INTERFACE hwy::hwy)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(shardrun_simd INTERFACE -mssse3)
  target_compile_definitions(shardrun_simd INTERFACE $<$<BOOL:${SHARDRUN_AVX512}>:SHARDRUN_AVX512>
    "HWY_DISABLED_TARGETS=(~(HWY_SSSE3|HWY_AVX2|$<$<BOOL:${SHARDRUN_AVX512}>:HWY_AVX3|>HWY_SCALAR|HWY_EMU128))")
else()
  target_compile_definitions(shardrun_simd INTERFACE HWY_COMPILE_ONLY_STATIC)
  # Highway's NEON target includes the AES instructions, which every Arm server has.
  target_compile_options(shardrun_simd INTERFACE $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-march=armv8-a+crypto>)
endif()

# What all the library's sources are compiled with.
add_library(shardrun_internal INTERFACE)
target_include_directories(shardrun_internal INTERFACE include src jobs)
target_include_directories(shardrun_internal SYSTEM INTERFACE ${RANDOM123_INCLUDE_DIR})
# Results are the same bits on every backend only if no compiler fuses a multiply with an add.
set(no_fusing $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
target_compile_options(shardrun_internal INTERFACE ${no_fusing})
target_link_libraries(shardrun_internal INTERFACE
  fmt::fmt shardrun_simd nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  src/comm/*.cpp src/io/*.cpp src/math/*.cpp src/runtime/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(comm/mpi|io/hdf5|io/parquet)/")
add_library(shardrun_library SHARED ${library_sources} jobs/registry.cpp)
set_target_properties(shardrun_library PROPERTIES OUTPUT_NAME shardrun EXPORT_NAME shardrun
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/exports.map)
# The headers stay C++20, because nvcc compiles them too.
target_compile_features(shardrun_library PUBLIC cxx_std_20)
target_include_directories(shardrun_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# run.hpp includes mpi.h for its users, but only the MPI module calls MPI.
target_include_directories(shardrun_library SYSTEM
  PUBLIC "$<BUILD_INTERFACE:${RANDOM123_INCLUDE_DIR};${MPI_CXX_INCLUDE_DIRS}>"
  PRIVATE ${FFTW_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR} ${ZIP_INCLUDE_DIR} ${DEFLATE_INCLUDE_DIR} ${CSV_INCLUDE_DIR})
target_compile_definitions(shardrun_library PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX
  PRIVATE SHARDRUN_VERSION="${PROJECT_VERSION}")
target_compile_options(shardrun_library INTERFACE ${no_fusing})
target_link_libraries(shardrun_library
  PUBLIC fmt::fmt INTERFACE $<INSTALL_INTERFACE:MPI::MPI_CXX>
  PRIVATE shardrun_internal Threads::Threads ${FFTW_LIBRARY} ${XXHASH_LIBRARY}
          ${ZIP_LIBRARY} ${DEFLATE_LIBRARY} ${CSV_LIBRARY} ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_options(shardrun_library PRIVATE LINKER:-Bsymbolic-functions
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
# Highway includes these again for each target.
set_source_files_properties(src/math/elementary.cpp src/math/simd.cpp src/io/half.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardrun)
set(shardrun_WITH_CUDA OFF)
if(SHARDRUN_CUDA AND NOT SHARDRUN_SANITIZE)
  include(cmake/cuda.cmake)
endif()
add_subdirectory(jobs)

add_library(shardrun_mpi MODULE src/comm/mpi/module.cpp)
target_include_directories(shardrun_mpi PRIVATE src)
target_link_libraries(shardrun_mpi PRIVATE shardrun_library MPI::MPI_CXX)
install(TARGETS shardrun_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})

# Loaded only for an HDF5 file, because its libraries would slow every start.
find_package(HDF5 1.10.5 COMPONENTS C)
if(HDF5_FOUND)
  file(GLOB hdf5_sources CONFIGURE_DEPENDS src/io/hdf5/*.cpp)
  add_library(shardrun_hdf5 MODULE ${hdf5_sources})
  target_compile_definitions(shardrun_hdf5 PRIVATE H5Dread_chunk_vers=1)
  target_include_directories(shardrun_hdf5 PRIVATE src)
  target_link_libraries(shardrun_hdf5 PRIVATE shardrun_library HDF5::HDF5)
  install(TARGETS shardrun_hdf5 DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

include(cmake/parquet.cmake)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_library(shardrun_command SHARED ${command_sources})
set_target_properties(shardrun_command PROPERTIES EXPORT_NAME command)
target_include_directories(shardrun_command PRIVATE src jobs)
target_compile_definitions(shardrun_command PRIVATE CXXOPTS_NO_REGEX)
target_link_libraries(shardrun_command PUBLIC shardrun_library PRIVATE cxxopts::cxxopts Threads::Threads)

# Before 1.0, each minor release may change the binary interface. A wheel cannot hold the links.
if(NOT SKBUILD)
  set_target_properties(shardrun_library shardrun_command PROPERTIES
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

add_executable(shardrun src/main.cpp)
target_link_libraries(shardrun PRIVATE shardrun_command)
add_dependencies(shardrun shardrun_mpi)

add_executable(time_library EXCLUDE_FROM_ALL bench/library.cpp)
target_include_directories(time_library PRIVATE src)
target_link_libraries(time_library PRIVATE shardrun_command)

include(CMakePackageConfigHelpers)
configure_file(cmake/shardrun-config.cmake.in shardrun-config.cmake @ONLY)
write_basic_package_version_file(shardrun-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS shardrun)
install(TARGETS shardrun_library shardrun_command EXPORT shardrun-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardrun-targets NAMESPACE shardrun:: DESTINATION ${package_folder})
install(DIRECTORY include/shardrun TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/shardrun-config.cmake ${PROJECT_BINARY_DIR}/shardrun-config-version.cmake
  cmake/enable-cuda.cmake DESTINATION ${package_folder})

if(SHARDRUN_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/package.cmake)
endif()

if(SHARDRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
