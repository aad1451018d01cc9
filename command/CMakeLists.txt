# The `tenon` command. It is linked statically, so that a wheel can hold it.
add_executable(tenon_command main.c inspect.c convert.c diff.c)
set_target_properties(tenon_command PROPERTIES OUTPUT_NAME tenon
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tenon_command PRIVATE tenon_static)

if(SKBUILD)
  install(TARGETS tenon_command DESTINATION tenon COMPONENT python)
endif()
