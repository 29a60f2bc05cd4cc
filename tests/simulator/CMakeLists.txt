# The simulator, the stand-ins for NVIDIA's libraries, and the simulator's own tests.
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

file(GLOB simulator_sources CONFIGURE_DEPENDS ptxsim/*.cpp)
add_library(ptxsim SHARED ${simulator_sources})
target_include_directories(ptxsim SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${ZSTD_INCLUDE_DIR})
target_compile_options(ptxsim PRIVATE -O2 -march=native -ffp-contract=off -frounding-math
  -Wno-missing-field-initializers)
target_link_libraries(ptxsim PRIVATE ${ZSTD_LIBRARY})

file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_ins/*.cpp)
add_library(stand_ins SHARED ${stand_in_sources})
target_include_directories(stand_ins SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR} ${FFTW_INCLUDE_DIR})
target_include_directories(stand_ins PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stand_ins PRIVATE ptxsim MPI::MPI_CXX ${FFTW_LIBRARY})

# `build/bin/on-simulator COMMAND...` runs a command on what is already built.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/on-simulator INPUT on-simulator.in
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
add_custom_target(simulator DEPENDS ptxsim stand_ins shardrun shardrun_cuda)

set(calibrations cub faults)
file(GLOB cutlass_wheel ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/cutlass_library/source/include)
find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h HINTS ${cutlass_wheel})
if(CUTLASS_INCLUDE_DIR)
  list(APPEND calibrations cutlass)
else()
  message(STATUS "CUTLASS is missing: the simulator's tensor instructions will not be calibrated")
endif()
foreach(name ${calibrations})
  add_executable(calibrate_${name} calibration/${name}.cu)
  set_target_properties(calibrate_${name} PROPERTIES CUDA_ARCHITECTURES 80-virtual)
  target_compile_options(calibrate_${name} PRIVATE --expt-relaxed-constexpr -Xcompiler=-O1)
  add_test(NAME simulator_calibration.${name} COMMAND ${on_simulator} $<TARGET_FILE:calibrate_${name}>)
endforeach()
if(CUTLASS_INCLUDE_DIR)
  target_include_directories(calibrate_cutlass SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
endif()
