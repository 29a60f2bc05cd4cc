# Makes the target shardrun_job_NAME from the current folder. Its CUDA sources, which are the .cu
# files and all in cuda/, go into the CUDA module.
#   FUSED  sources that need only be right within a tolerance, and so may fuse multiplies with adds
#   APART  sources that a unity build must not join with others
function(shardrun_add_job name)
  cmake_parse_arguments(PARSE_ARGV 1 job "" "" "FUSED;APART")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu cuda/*.cpp)
  list(REMOVE_ITEM sources ${cuda_sources})
  add_library(shardrun_job_${name} OBJECT ${sources})
  target_link_libraries(shardrun_job_${name} PRIVATE shardrun_internal)
  target_link_libraries(shardrun_library PRIVATE shardrun_job_${name})
  if(TARGET shardrun_cuda)
    target_sources(shardrun_cuda PRIVATE ${cuda_sources})
  endif()
  # -fno-tree-ter keeps g++ from undoing the interleaving of their polynomials.
  set_property(SOURCE ${job_FUSED} PROPERTY COMPILE_OPTIONS
    -ffp-contract=fast $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  set_property(SOURCE ${job_APART} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

foreach(job search tones beat gaussian cholesky agents bincount reduce filter limber)
  add_subdirectory(${job})
endforeach()
