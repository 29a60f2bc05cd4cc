# The extension module. Outside a wheel, the package can be imported from this folder of the build.
if(NOT SKBUILD)
  find_program(Python_EXECUTABLE python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(shardrun_python NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/arguments.cpp binding/arrays.cpp binding/module.cpp)
# nanobind's own sources are not held to our warnings.
set_target_properties(nanobind-static PROPERTIES COMPILE_WARNING_AS_ERROR OFF UNITY_BUILD OFF)
set_target_properties(shardrun_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/lib
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/shardrun)
target_include_directories(shardrun_python PRIVATE . ../src ../jobs)
target_link_libraries(shardrun_python PRIVATE shardrun_command OpenMP::OpenMP_CXX)

if(SKBUILD)
  install(TARGETS shardrun_python DESTINATION .)
  install(PROGRAMS scripts/shardrun DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  set_target_properties(shardrun_python PROPERTIES BUILD_WITH_INSTALL_RPATH OFF)
  file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} shardrun/*.py*)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/shardrun)
  foreach(file IN LISTS package_files)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
  endforeach()
endif()
