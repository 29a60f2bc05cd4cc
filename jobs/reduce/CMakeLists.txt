shardrun_add_job(reduce)
