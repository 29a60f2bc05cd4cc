shardrun_add_job(filter)
