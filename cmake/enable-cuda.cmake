# Turns on the CUDA language, for shardrun and for the programs that are built against it.
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# nvcc stops at C++20 and refuses GCC 16 as its host compiler. Every toolkit takes the oldest here.
if(NOT DEFINED ENV{CUDAHOSTCXX} AND NOT DEFINED ENV{NVCC_CCBIN})
  find_program(older_gcc NAMES g++-12 g++-13 g++-14 g++-15 NO_CACHE)
  if(older_gcc AND NOT CMAKE_CUDA_HOST_COMPILER)
    set(CMAKE_CUDA_HOST_COMPILER ${older_gcc})
  endif()
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
# That compiler's libstdc++ would otherwise be linked in place of the newer one that the rest needs.
list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/gcc/")
list(FILTER CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/gcc/")
set(CMAKE_CUDA_HOST_LINK_LAUNCHER ${CMAKE_CXX_COMPILER})
