shardrun_add_job(beat FUSED cpu.cpp)
