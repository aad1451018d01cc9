# A second build of the Python binding, in which the sweep times ops from C: see loops.h.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tenon/*.h)
add_custom_command(
  OUTPUT wrappers.c wrappers.options
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/wrappers.py
          ${PROJECT_SOURCE_DIR}/include/tenon wrappers.c wrappers.options
  DEPENDS wrappers.py ${headers}
  VERBATIM)
# Linked apart from the library, so that the calls between ops are not wrapped.
add_custom_command(
  OUTPUT binding.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,@wrappers.options $<TARGET_OBJECTS:python_package>
          -o binding.o
  DEPENDS wrappers.options python_package $<TARGET_OBJECTS:python_package>
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(sweep MODULE wrappers.c binding.o)
set_target_properties(sweep PROPERTIES PREFIX "" OUTPUT_NAME _tenon)
target_include_directories(sweep PRIVATE .)
target_compile_definitions(sweep PRIVATE _GNU_SOURCE)
target_link_libraries(sweep PRIVATE tenon_static)
target_link_options(sweep PRIVATE LINKER:--exclude-libs,ALL)
