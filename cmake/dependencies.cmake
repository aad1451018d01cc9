# The system libraries under Tenon. Each is used from one file.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET openblas sleef jansson stb)

# oneDNN's own CMake package asks for OpenCL's headers on Debian, which Tenon does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
# Only to tell oneDNN's OpenMP runtime to use one thread.
find_package(OpenMP REQUIRED COMPONENTS C)

target_include_directories(tenon_internal SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(tenon_internal INTERFACE Threads::Threads ZLIB::ZLIB PkgConfig::packages
                      ${DNNL_LIBRARY} ${OpenMP_C_LIBRARIES} ${CMAKE_DL_LIBS} m)
