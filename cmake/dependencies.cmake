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
