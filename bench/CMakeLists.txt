# The benchmark's C programs, which run.py starts.
add_executable(limits limits.c)
add_executable(timer timer.c models.c transforms.c workloads.c)
foreach(program limits timer)
  target_compile_definitions(${program} PRIVATE _GNU_SOURCE)
  target_link_libraries(${program} PRIVATE tenon Threads::Threads m)
endforeach()
# Here a * b + c is meant as one instruction.
target_compile_options(limits PRIVATE -ffp-contract=fast)

add_executable(language_timer language.c)
target_link_libraries(language_timer PRIVATE language)

if(TENON_PYTHON)
  add_subdirectory(sweep)
endif()
