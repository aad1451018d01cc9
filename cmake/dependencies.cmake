# The system libraries under Tenon. Each is used from one file.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET sleef jansson libzip stb)

target_link_libraries(tenon_internal INTERFACE Threads::Threads ZLIB::ZLIB PkgConfig::packages
                      ${CMAKE_DL_LIBS} m)

# LAPACK is loaded when first needed. -DTENON_LAPACK=FILE names another shared library that has it,
# with BLAS and 32-bit integers.
find_library(TENON_LAPACK NAMES openblas lapack REQUIRED)
set_source_files_properties(src/backend/cpu/lapack.c PROPERTIES
                            COMPILE_DEFINITIONS TN_LAPACK_LIBRARY="${TENON_LAPACK}")

# MPI is optional, and is loaded when a program that a launcher started asks for it.
option(TENON_MPI "Use MPI, if it is installed" ON)
if(TENON_MPI)
  pkg_search_module(mpi QUIET mpi-c ompi-c mpich)
endif()
if(TENON_MPI AND mpi_FOUND)
  # Users may have only the link that is named after the major version.
  list(GET mpi_LINK_LIBRARIES 0 mpi_library)
  file(REAL_PATH ${mpi_library} mpi_library)
  string(REGEX REPLACE "(\\.so\\.[0-9]+)[.0-9]*$" "\\1" mpi_library ${mpi_library})
  list(TRANSFORM mpi_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_flags)
  set_source_files_properties(
    src/backend/mpi/carrier.c PROPERTIES COMPILE_DEFINITIONS TN_MPI_LIBRARY="${mpi_library}"
                                     COMPILE_OPTIONS "${mpi_flags}")
endif()
