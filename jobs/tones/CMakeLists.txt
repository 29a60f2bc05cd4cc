shardrun_add_job(tones FUSED cpu/kernels.cpp)
