# Compiles the sources once, as `objects`, for both the shared and the static library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
file(GLOB simd_sources CONFIGURE_DEPENDS src/backend/cpu/simd/*.c)
list(FILTER sources EXCLUDE REGEX "/cpu/simd/")

# A small build has the files named no_*.c in place of those that serve only LAPACK or a GPU.
set(stand_ins ${sources})
list(FILTER stand_ins INCLUDE REGEX "/no_[a-z]+\\.c$")
list(REMOVE_ITEM sources ${stand_ins})
if(TENON_SMALL)
  list(FILTER sources EXCLUDE REGEX "/(gpu|cuda|opencl)/")
  list(REMOVE_ITEM sources src/backend/cpu/lapack.c)
  foreach(source ${sources})
    file(STRINGS ${source} is_on_lapack REGEX "^#include .backend/cpu/(factor|panel)\\.h")
    if(is_on_lapack)
      list(REMOVE_ITEM sources ${source})
    endif()
  endforeach()
  list(APPEND sources ${stand_ins})
else()
  # GPU kernels are built at run time, so the library holds their text.
  set(device_folder ${PROJECT_SOURCE_DIR}/src/backend/gpu/device)
  set(device_table ${PROJECT_BINARY_DIR}/device_files.c)
  file(GLOB_RECURSE device_files CONFIGURE_DEPENDS ${device_folder}/*.cl)
  add_custom_command(
    OUTPUT ${device_table}
    COMMAND ${CMAKE_COMMAND} -DFROM=${device_folder} -DTO=${device_table}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${device_files} cmake/embed.cmake
    VERBATIM)
  list(APPEND sources ${device_table})
endif()

add_library(tenon_objects OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(tenon_objects PRIVATE tenon_internal)
set(objects $<TARGET_OBJECTS:tenon_objects>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(isas sse2 avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isas neon)
else()
  message(FATAL_ERROR "Tenon has kernels for x86-64 and AArch64, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
foreach(isa ${isas})
  add_library(tenon_${isa} OBJECT EXCLUDE_FROM_ALL ${simd_sources})
  target_link_libraries(tenon_${isa} PRIVATE tenon_internal)
  target_compile_definitions(tenon_${isa} PRIVATE TN_ISA=${isa})
  target_compile_options(tenon_${isa} PRIVATE ${${isa}_flags} -Wno-psabi)
  list(APPEND objects $<TARGET_OBJECTS:tenon_${isa}>)
endforeach()
