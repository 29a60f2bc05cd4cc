# Eigen's settings must stay its own.
shardrun_add_job(gaussian FUSED cpu.cpp fit_cpu.cpp APART spectrum.cpp)
target_link_libraries(shardrun_job_gaussian PRIVATE Eigen3::Eigen)
