shardrun_add_job(agents FUSED cpu/engine.cpp)
