shardrun_add_job(bincount)
