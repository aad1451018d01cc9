# The system libraries under Tenon. Each is used from one file.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET sleef jansson libzip stb)

target_link_libraries(tenon_internal INTERFACE Threads::Threads ZLIB::ZLIB PkgConfig::packages
                      ${CMAKE_DL_LIBS} m)
