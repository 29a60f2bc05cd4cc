find_package(GTest REQUIRED)
find_program(PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)

add_library(test_support OBJECT support/command.cpp support/files.cpp support/jobs.cpp)
target_include_directories(test_support PUBLIC . ../src ../jobs ../examples)
target_compile_definitions(test_support PRIVATE
  SHARDRUN_COMMAND="$<TARGET_FILE:shardrun>" SHARDRUN_MPIRUN="${MPIEXEC_EXECUTABLE}")
target_link_libraries(test_support PUBLIC shardrun_library shardrun_simd MPI::MPI_CXX GTest::gmock)
# Loops in the tests need no vectorising, and compile much sooner without.
if(NOT SHARDRUN_SANITIZE)
  target_compile_options(test_support PUBLIC -O1)
endif()

set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
  OMPI_MCA_btl_vader_single_copy_mechanism=none PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMP_WAIT_POLICY=passive)

# A file named *_ranks_test.cpp runs on several ranks and every backend; the others in one process.
file(GLOB_RECURSE rank_sources CONFIGURE_DEPENDS *_ranks_test.cpp)
file(GLOB_RECURSE process_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*_test.cpp)
list(REMOVE_ITEM process_sources ${rank_sources} ${gpu_sources})

add_executable(process_tests ${process_sources})
target_link_libraries(process_tests PRIVATE test_support shardrun_command GTest::gtest_main nlohmann_json::nlohmann_json
  ${ZIP_LIBRARY})
target_compile_definitions(process_tests PRIVATE SHARDRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  SHARDRUN_FILE_TRACE="$<TARGET_FILE:file_trace>")
add_library(file_trace MODULE support/file_trace.cpp)
add_dependencies(process_tests shardrun file_trace)
include(GoogleTest)
gtest_add_tests(TARGET process_tests SOURCES ${process_sources} TEST_LIST process_test_names)
set_tests_properties(${process_test_names} PROPERTIES ENVIRONMENT "${mpi_environment}"
  SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]" TIMEOUT 300)

# The long run of the fuzzer needs clang, with -fsanitize=fuzzer-no-link in CMAKE_CXX_FLAGS.
add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/libfuzzer.cpp)
target_link_libraries(fuzz_parsers PRIVATE test_support -fsanitize=fuzzer)

add_executable(rank_tests support/allocations.cpp support/ranks_main.cpp ${rank_sources})
target_link_libraries(rank_tests PRIVATE test_support)
add_dependencies(rank_tests shardrun_mpi)
# In search's API, `Index` is a class.
set_source_files_properties(jobs/search/index_ranks_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(add_rank_test label ranks backend)
  cmake_parse_arguments(PARSE_ARGV 3 test "" "THROUGH;FILTER" ENVIRONMENT)
  add_test(NAME ${label}.${ranks}_ranks
    COMMAND ${test_THROUGH} ${MPIEXEC_EXECUTABLE} -n ${ranks} --bind-to none $<TARGET_FILE:rank_tests>
            ${backend} --gtest_filter=$<IF:$<BOOL:${test_FILTER}>,${test_FILTER},*>)
  set_tests_properties(${label}.${ranks}_ranks PROPERTIES ENVIRONMENT "${mpi_environment};${test_ENVIRONMENT}"
    SKIP_REGULAR_EXPRESSION "skipped: no GPU" TIMEOUT 1500 COST ${ranks}0)
endfunction()

foreach(ranks 1 2 3 5)
  add_rank_test(cpu ${ranks} cpu)
endforeach()

if(TARGET shardrun_cuda)
  set(on_simulator ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/on-simulator)
  add_subdirectory(simulator)
  include(gpu/tests.cmake)
endif()

add_test(NAME slurm_cluster COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/slurm_cluster)
add_test(NAME users_files
  COMMAND ${PYTHON} -B -m unittest discover --start-directory ${CMAKE_CURRENT_SOURCE_DIR}/files)
add_test(NAME old_checkpoints COMMAND ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/checkpoints/resume.py)
foreach(script documented_commands mask_noise)
  add_test(NAME ${script} COMMAND ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${script}.py)
endforeach()
add_library(message_trace MODULE support/message_trace.cpp)
target_link_libraries(message_trace PRIVATE MPI::MPI_CXX)
add_test(NAME message_counts
  COMMAND ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/message_counts.py $<TARGET_FILE:message_trace>)
set_tests_properties(message_counts slurm_cluster users_files documented_commands mask_noise old_checkpoints PROPERTIES
  TIMEOUT 600 ENVIRONMENT "${mpi_environment}" SKIP_RETURN_CODE 77 COST 100
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:$<TARGET_FILE_DIR:shardrun>)

if(TARGET shardrun_python)
  add_test(NAME python COMMAND ${PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python documented_commands PROPERTIES TIMEOUT 600 COST 100
    ENVIRONMENT "${mpi_environment};PYTHONPATH=${PROJECT_BINARY_DIR}/python"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:$<TARGET_FILE_DIR:shardrun>)
endif()

add_test(NAME installed_example
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed_example ${PROJECT_BINARY_DIR} ${on_simulator})
set_tests_properties(installed_example PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)
