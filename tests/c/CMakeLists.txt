# Each test_*.c is a cmocka program. They link statically, so they can reach internal functions.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
add_library(test_support STATIC support.c)
target_link_libraries(test_support PUBLIC tenon_static tenon_internal PkgConfig::cmocka)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
if(TENON_SMALL)
  list(FILTER tests EXCLUDE REGEX "gpu[^/]*$")
  target_compile_definitions(test_support PUBLIC TN_SMALL)
else()
  list(FILTER tests EXCLUDE REGEX "/test_small\\.c$")
endif()
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Calls of every public function, made from the headers.
find_program(PYTHON3 python3 REQUIRED)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tenon/*.h)
add_custom_command(
  OUTPUT api_calls.c
  COMMAND ${PYTHON3} ${CMAKE_CURRENT_SOURCE_DIR}/api/generate.py api_calls.c
  DEPENDS api/generate.py api/api.h api/by_hand.c ${public_headers})
add_library(test_api STATIC api_calls.c api/by_hand.c api/call.c api/callbacks.c api/handles.c
                            api/hints.c api/session.c api/tensors.c api/values.c)
target_include_directories(test_api PUBLIC .)
target_link_libraries(test_api PUBLIC test_support)
target_link_libraries(test_api_misuse PRIVATE test_api)
target_link_libraries(test_api_memory PRIVATE test_api)
target_sources(test_api_memory PRIVATE api/heap.c)

if(TENON_SANITIZE OR CMAKE_CROSSCOMPILING)
  set_tests_properties(test_endurance PROPERTIES ENVIRONMENT TENON_TEST_STEPS=3000)
endif()

target_sources(test_fuzz_seeds PRIVATE ../fuzz/target.c)
target_compile_definitions(test_fuzz_seeds PRIVATE SEEDS="${PROJECT_SOURCE_DIR}/tests/fuzz/seeds")

find_path(CUDA_HEADERS cudaTypedefs.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS AND NOT TENON_SMALL)
  target_include_directories(test_gpu_headers SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# Open MPI leaks, so the sanitizers see only a world of one.
find_program(MPIRUN mpirun)
if(has_mpi AND MPIRUN AND NOT TENON_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME test_distributed_on_two_ranks COMMAND ${MPIRUN} -n 2 $<TARGET_FILE:test_distributed>)
  set(open_mpi_settings
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
      OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1)
  set_tests_properties(test_distributed_on_two_ranks PROPERTIES TIMEOUT 60 ENVIRONMENT
                                                                "${open_mpi_settings}")
endif()
