# In the API, `Index` is a class.
shardrun_add_job(search FUSED cpu/float_filter.cpp APART api.cpp)
# With this pass, g++ copies every accumulator on each turn of the int8 loops.
set_property(SOURCE cpu/kernels.cpp PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>)
