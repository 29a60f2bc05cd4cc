shardrun_add_job(cholesky FUSED cpu.cpp interleaved.cpp)
