cmake_minimum_required(VERSION 3.22)
file(STRINGS include/tenon/runtime.h version_line REGEX "define TN_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tenon VERSION ${version} LANGUAGES C)

option(TENON_TESTS "Build the C tests" ${PROJECT_IS_TOP_LEVEL})
option(TENON_PROGRAMS "Build the examples and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(TENON_PYTHON "Build the Python module" OFF)
option(TENON_WERROR "Treat warnings as errors" OFF)
set(TENON_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -ffp-contract=off
                    -fno-math-errno -fno-semantic-interposition)
if(TENON_WERROR)
  add_compile_options(-Werror)
endif()
if(TENON_SANITIZE)
  add_compile_options(-fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENON_SANITIZE})
endif()

# What the library's own files are compiled and linked with.
add_library(tenon_internal INTERFACE)
target_include_directories(tenon_internal INTERFACE include src)
target_compile_definitions(tenon_internal INTERFACE _GNU_SOURCE)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
file(GLOB simd_sources CONFIGURE_DEPENDS src/backend/cpu/simd/*.c)
list(FILTER sources EXCLUDE REGEX "/cpu/simd/")

# GPU kernels are built at run time, so the library holds their text.
set(device_folder ${PROJECT_SOURCE_DIR}/src/backend/gpu/device)
set(device_table ${PROJECT_BINARY_DIR}/device_files.c)
file(GLOB_RECURSE device_files CONFIGURE_DEPENDS ${device_folder}/*.cl)
add_custom_command(
  OUTPUT ${device_table}
  COMMAND ${CMAKE_COMMAND} -DFROM=${device_folder} -DTO=${device_table}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${device_files} cmake/embed.cmake)

add_library(tenon_objects OBJECT ${sources} ${device_table})
target_link_libraries(tenon_objects PRIVATE tenon_internal)
set(objects $<TARGET_OBJECTS:tenon_objects>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TENON_ISAS sse2 avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(TENON_ISAS neon)
else()
  message(FATAL_ERROR "Tenon has kernels for x86-64 and AArch64, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
foreach(isa ${TENON_ISAS})
  add_library(tenon_${isa} OBJECT ${simd_sources})
  target_link_libraries(tenon_${isa} PRIVATE tenon_internal)
  target_compile_definitions(tenon_${isa} PRIVATE TN_ISA=${isa})
  target_compile_options(tenon_${isa} PRIVATE ${${isa}_flags} -Wno-psabi)
  list(APPEND objects $<TARGET_OBJECTS:tenon_${isa}>)
endforeach()

add_library(tenon SHARED ${objects})
add_library(tenon_static STATIC ${objects})
set_target_properties(tenon PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# The pool's workers never end, so dlclose must leave their code in place.
set(stay_loaded LINKER:-z,nodelete)
target_link_options(tenon PRIVATE ${stay_loaded})
foreach(library tenon tenon_static)
  target_include_directories(${library} PUBLIC include)
  target_link_libraries(${library} PRIVATE tenon_internal)
endforeach()

if(TENON_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
if(TENON_PROGRAMS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(TENON_PYTHON)
  add_subdirectory(python)
endif()
