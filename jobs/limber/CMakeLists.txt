shardrun_add_job(limber FUSED cpu.cpp)
