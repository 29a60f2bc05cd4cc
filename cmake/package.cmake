# What is installed beside the programs, and the packages that `cpack` makes of it all.
install(FILES scripts/completion.bash RENAME shardrun
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md LICENSE NOTICE TYPE DOC)
install(DIRECTORY docs examples slurm TYPE DOC)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The shardrun authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "An MPI job runner for GPUs and CPUs")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
# The CUDA module is a component apart, so that the rest installs without NVIDIA's libraries.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME shardrun)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "shardrun (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_PARQUET_PACKAGE_DEPENDS "shardrun (= ${PROJECT_VERSION})")
include(CPack)
