# Each test_*.c is a cmocka program. They link statically, so they can reach internal functions.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
add_library(test_support STATIC support.c)
target_link_libraries(test_support PUBLIC tenon_static tenon_internal PkgConfig::cmocka)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

target_sources(test_fuzz_seeds PRIVATE ../fuzz/target.c)
target_compile_definitions(test_fuzz_seeds PRIVATE SEEDS="${PROJECT_SOURCE_DIR}/tests/fuzz/seeds")

find_path(CUDA_HEADERS cudaTypedefs.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(test_gpu_headers SYSTEM PRIVATE ${CUDA_HEADERS})
endif()
