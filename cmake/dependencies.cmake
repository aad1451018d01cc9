# The system libraries under Tenon. Each is used from one file.
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

# All that is missing is named at once, by its Debian package.
set(linked_modules zlib sleef jansson libzip stb)
set(linked_packages zlib1g-dev libsleef-dev libjansson-dev libzip-dev libstb-dev)
set(missing "")
if(PKG_CONFIG_FOUND)
  foreach(module package IN ZIP_LISTS linked_modules linked_packages)
    pkg_check_modules(tenon_${module} QUIET ${module})
    if(NOT tenon_${module}_FOUND)
      list(APPEND missing ${package})
    endif()
  endforeach()
else()
  list(APPEND missing pkg-config ${linked_packages})
endif()
# -DTENON_LAPACK=FILE names another shared library that has LAPACK, with BLAS and 32-bit integers.
if(NOT TENON_SMALL)
  find_library(TENON_LAPACK NAMES openblas lapack)
  if(NOT TENON_LAPACK)
    list(APPEND missing libopenblas-dev)
  endif()
endif()
if(TENON_PYTHON)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    list(APPEND missing python3-dev)
  endif()
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Tenon needs system packages that were not found. On Debian and Ubuntu:\n"
                      "  sudo apt-get install ${missing}\n"
                      "Elsewhere, install their equivalents, or name their prefix in CMAKE_PREFIX_PATH.")
endif()

pkg_check_modules(tenon_packages QUIET REQUIRED IMPORTED_TARGET ${linked_modules})
set(system_libraries ${CMAKE_DL_LIBS} m)
target_link_libraries(tenon_internal INTERFACE Threads::Threads PkgConfig::tenon_packages
                      ${system_libraries})

# The path to load a library by at run time. It ends in the soname, since the link without a version
# comes only with the library's headers.
function(tenon_runtime_path result library)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers ERROR_QUIET)
  if(headers MATCHES "SONAME +([^\n]+)")
    cmake_path(REPLACE_FILENAME library ${CMAKE_MATCH_1})
  endif()
  if(CMAKE_SYSROOT)
    string(REPLACE ${CMAKE_SYSROOT} "" library ${library})
  endif()
  set(${result} ${library} PARENT_SCOPE)
endfunction()

# LAPACK is loaded when first needed. A wheel reaches it through a library of its own: see
# python/CMakeLists.txt.
if(NOT TENON_SMALL)
  if(SKBUILD)
    set(lapack_path "$ORIGIN/libtenon-lapack.so")
  else()
    tenon_runtime_path(lapack_path ${TENON_LAPACK})
  endif()
  set_source_files_properties(src/backend/cpu/lapack.c PROPERTIES
                              COMPILE_DEFINITIONS TN_LAPACK_LIBRARY="${lapack_path}")
endif()

# MPI is optional, and is loaded when a program that a launcher started asks for it.
set(has_mpi OFF)
if(TENON_MPI AND NOT TENON_SMALL)
  pkg_search_module(tenon_mpi QUIET mpi-c ompi-c mpich)
  set(has_mpi ${tenon_mpi_FOUND})
endif()
if(has_mpi)
  list(GET tenon_mpi_LINK_LIBRARIES 0 mpi_library)
  file(REAL_PATH ${mpi_library} mpi_library)
  tenon_runtime_path(mpi_path ${mpi_library})
  list(TRANSFORM tenon_mpi_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_flags)
  set_source_files_properties(
    src/backend/mpi/carrier.c PROPERTIES COMPILE_DEFINITIONS TN_MPI_LIBRARY="${mpi_path}"
                                         COMPILE_OPTIONS "${mpi_flags}")
endif()
