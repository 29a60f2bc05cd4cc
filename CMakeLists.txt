cmake_minimum_required(VERSION 3.25)
project(shardrun VERSION 0.1.0 LANGUAGES C CXX)

option(SHARDRUN_CUDA "Build the CUDA module if the toolkit and NCCL are found" ON)
option(SHARDRUN_TESTS "Build the tests" OFF)
option(SHARDRUN_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "")
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(cxxopts 3.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(FFTW_INCLUDE_DIR fftw3.h REQUIRED)
find_library(FFTW_LIBRARY fftw3 REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

# Results are the same bits on every backend only if no compiler fuses a multiply with an add.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-semantic-interposition>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 sees overlapping copies in sums of std::string that have none.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SHARDRUN_WERROR})

# Highway's targets: 128 bits, AVX2 and AVX-512.
add_library(shardrun_simd INTERFACE)
target_link_libraries(shardrun_simd INTERFACE hwy::hwy)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(shardrun_simd INTERFACE -mssse3)
  target_compile_definitions(shardrun_simd INTERFACE
    "HWY_DISABLED_TARGETS=(~(HWY_SSSE3|HWY_AVX2|HWY_AVX3|HWY_SCALAR|HWY_EMU128))")
else()
  target_compile_definitions(shardrun_simd INTERFACE HWY_COMPILE_ONLY_STATIC)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  src/comm/*.cpp src/cpu/*.cpp src/io/*.cpp src/runtime/*.cpp jobs/*.cpp)
add_library(shardrun_library SHARED ${library_sources})
set_target_properties(shardrun_library PROPERTIES OUTPUT_NAME shardrun)
target_include_directories(shardrun_library PUBLIC include PRIVATE src jobs)
target_include_directories(shardrun_library SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR}
  PRIVATE ${FFTW_INCLUDE_DIR})
target_compile_definitions(shardrun_library PRIVATE SHARDRUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardrun_library
  PUBLIC MPI::MPI_CXX fmt::fmt
  PRIVATE OpenMP::OpenMP_CXX Threads::Threads shardrun_simd nlohmann_json::nlohmann_json
          ${FFTW_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(shardrun_library PRIVATE LINKER:-Bsymbolic-functions)

# With this pass, g++ copies every accumulator on each turn of the int8 loops.
set_source_files_properties(jobs/search/cpu/kernels.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>)
# tones has a tolerance in place of fixed bits, so it may fuse.
set_source_files_properties(jobs/tones/cpu/kernels.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(shardrun ${command_sources})
target_include_directories(shardrun PRIVATE src)
target_compile_definitions(shardrun PRIVATE CXXOPTS_NO_REGEX)
target_link_libraries(shardrun PRIVATE shardrun_library cxxopts::cxxopts Threads::Threads)

install(TARGETS shardrun shardrun_library)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp jobs/*.cu)
if(SHARDRUN_CUDA)
  include(cmake/cuda.cmake)
endif()

if(SHARDRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
