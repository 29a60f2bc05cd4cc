# The CUDA module, which libshardrun loads once it finds a driver.
find_package(CUDAToolkit 12)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_LIBRARY_ROOT} ENV NCCL_ROOT
  PATH_SUFFIXES lib lib64)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "The CUDA Toolkit (12 or later) or NCCL is missing: building for CPUs only")
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for A100 and H100, and PTX for the older and the newer GPUs.
  if(CUDAToolkit_VERSION VERSION_LESS 13)
    set(CMAKE_CUDA_ARCHITECTURES 70-virtual 80-real 90)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)
  endif()
endif()
include(cmake/enable-cuda.cmake)

string(REGEX MATCHALL "[0-9]+" architectures "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT architectures)
  message(FATAL_ERROR "List CMAKE_CUDA_ARCHITECTURES by number, such as 80;90")
endif()
list(SORT architectures COMPARE NATURAL)
list(GET architectures 0 least_architecture)

# It is shared, not a plain module, so that a user's own CUDA job can link it.
file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp src/cuda/*.cu)
add_library(shardrun_cuda SHARED ${cuda_sources})
set_target_properties(shardrun_cuda PROPERTIES EXPORT_NAME cuda UNITY_BUILD OFF)
target_compile_options(shardrun_cuda PUBLIC
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;--extended-lambda;-Xcompiler=-ffp-contract=off>")
# Under nvcc, fmt 9 turns constexpr off in some functions and still needs it in others.
target_compile_definitions(shardrun_cuda PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
target_compile_definitions(shardrun_cuda PRIVATE SHARDRUN_LEAST_ARCHITECTURE=${least_architecture})
target_include_directories(shardrun_cuda PRIVATE src jobs)
target_include_directories(shardrun_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_options(shardrun_cuda PRIVATE LINKER:--no-undefined)
target_link_libraries(shardrun_cuda PUBLIC CUDA::cudart shardrun_library
  PRIVATE CUDA::cublas CUDA::cufft CUDA::cusolver ${NCCL_LIBRARY})
# CMake leaves folders inside the project, such as a wheel's in .venv, out of the search path.
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
foreach(folder IN ITEMS ${nccl_folder} ${CUDAToolkit_LIBRARY_DIR})
  cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${folder} is_inside)
  if(is_inside)
    set_property(TARGET shardrun_cuda APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endforeach()
install(TARGETS shardrun_cuda EXPORT shardrun-cuda-targets COMPONENT cuda)
install(EXPORT shardrun-cuda-targets NAMESPACE shardrun:: DESTINATION ${package_folder}
  COMPONENT cuda)
set(shardrun_WITH_CUDA ON)
