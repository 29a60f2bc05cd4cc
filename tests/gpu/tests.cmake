# The GPU code's tests: on a real GPU, where they skip without one, and on the simulator.
add_executable(gpu_tests ${gpu_sources})
target_link_libraries(gpu_tests PRIVATE test_support shardrun_cuda GTest::gtest_main)
add_test(NAME gpu.kernels COMMAND gpu_tests)
set_tests_properties(gpu.kernels PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: no GPU")
add_rank_test(gpu 1 cuda)
add_rank_test(gpu 2 cuda)

# With few multiprocessors, small inputs reach the loops of the persistent kernels.
set(small_gpus PTXSIM_DEVICES=8 PTXSIM_SMS=2)
add_test(NAME simulator.kernels COMMAND ${on_simulator} $<TARGET_FILE:gpu_tests>)
set_tests_properties(simulator.kernels PROPERTIES ENVIRONMENT "${small_gpus}" COST 10)
# The simulator is slow, so the rank counts share some tests out, and the longest cases are left to real GPUs.
set(longest "*WhenTonesAreMany:*ACapThatSuffices/search_top")
add_rank_test(simulator 1 cuda THROUGH ${on_simulator} FILTER "-${longest}:Search.SelfLeavesOut*:*FromShardedArrays*"
  ENVIRONMENT ${small_gpus})
add_rank_test(simulator 2 cuda THROUGH ${on_simulator} ENVIRONMENT ${small_gpus} PTXSIM_SEED=2
  FILTER "-${longest}:*PicksMethodsByCost:*ACapThatSuffices*:*ManyEqualTones:*EveryStyleOfData")
add_rank_test(simulator 3 cuda THROUGH ${on_simulator} ENVIRONMENT ${small_gpus} PTXSIM_SEED=3
  FILTER "*SameBitsOnAnyRanks*:Placement.*:*AnyK:*Empty*:*LastShard*:*Minlength")
set_tests_properties(simulator.1_ranks simulator.2_ranks PROPERTIES COST 200)
add_rank_test(simulator.shared_gpu 2 cuda THROUGH ${on_simulator} FILTER "*AnyK:*Empty*:*Minlength"
  ENVIRONMENT PTXSIM_SMS=2)
if(least_architecture LESS_EQUAL 75)
  add_rank_test(simulator.sm_75 1 cuda THROUGH ${on_simulator}
    FILTER "Search.IsExactForAnyNumberOf*:*Empty*:*AtManySizes:*EdgesOfTiles:Limber.M*:*EveryType*:*AnyNumberOfBins" ENVIRONMENT PTXSIM_ARCH=75 PTXSIM_SMS=3)
endif()

add_test(NAME machine_code
  COMMAND ${PYTHON} ${CMAKE_CURRENT_LIST_DIR}/machine_code.py $<TARGET_FILE:shardrun_cuda>)
set_tests_properties(machine_code PROPERTIES SKIP_RETURN_CODE 77)
