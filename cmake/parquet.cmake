# The Parquet module, on an installed Arrow C++ or on the copy in Python's pyarrow.
find_package(Parquet 15 CONFIG QUIET)
if(Parquet_FOUND)
  set(parquet_libraries Parquet::parquet_shared)
else()
  find_program(PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
  execute_process(COMMAND ${PYTHON} -c "import pyarrow; print(pyarrow.__path__[0], end='')"
    OUTPUT_VARIABLE pyarrow ERROR_QUIET)
  if(NOT pyarrow)
    message(STATUS "Arrow is missing, so Parquet cannot be read: `pip install pyarrow` provides it")
    return()
  endif()
  file(GLOB parquet_libraries CONFIGURE_DEPENDS ${pyarrow}/libparquet.so.* ${pyarrow}/libarrow.so.*)
endif()

add_library(shardrun_parquet MODULE src/parquet/reader.cpp)
target_include_directories(shardrun_parquet PRIVATE src)
if(pyarrow)
  target_include_directories(shardrun_parquet SYSTEM PRIVATE ${pyarrow}/include)
  set_property(TARGET shardrun_parquet APPEND PROPERTY INSTALL_RPATH ${pyarrow})
endif()
target_link_libraries(shardrun_parquet PRIVATE shardrun_library ${parquet_libraries})
# Debian has no Arrow, so the module is a component that its packages can do without.
install(TARGETS shardrun_parquet DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT parquet)
