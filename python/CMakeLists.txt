# The package is staged in this build folder's python/tenon, which works with PYTHONPATH and is what
# a wheel installs.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tenon)

file(GLOB generator CONFIGURE_DEPENDS generate/*.py)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tenon/*.h)
set(generated _tenon.pyi _distributed.pyi _fft.pyi _functional.pyi _init.pyi _linalg.pyi
              _private.pyi _status.py)
list(TRANSFORM generated PREPEND ${package}/)
add_custom_command(
  OUTPUT bindings.c ${generated}
  COMMAND Python::Interpreter -B -m generate ${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_BINARY_DIR}/bindings.c ${package}
  DEPENDS bindings.def ${generator} ${public_headers} ${PROJECT_SOURCE_DIR}/src/kernel/ops.def
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating the Python bindings and stubs"
  VERBATIM)

file(GLOB binding_sources CONFIGURE_DEPENDS *.c)
Python_add_library(python_package MODULE WITH_SOABI ${binding_sources} bindings.c)
set_target_properties(python_package PROPERTIES OUTPUT_NAME _tenon
                                                LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(python_package PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(python_package PRIVATE $<$<CONFIG:Release>:NDEBUG>)
target_link_libraries(python_package PRIVATE tenon_static)
# The library's symbols stay private, which also makes the calls to them direct.
target_link_options(python_package PRIVATE LINKER:--exclude-libs,ALL ${stay_loaded})

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenon tenon/*.py
     tenon/py.typed)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS python_package DESTINATION tenon COMPONENT python)
  install(FILES ${generated} DESTINATION tenon COMPONENT python)
endif()

# The module loads LAPACK through an empty library that links it. Tools that bundle a wheel's
# libraries follow links, and cannot see what is loaded by name.
if(SKBUILD AND NOT TENON_SMALL)
  file(CONFIGURE OUTPUT lapack_link.c CONTENT "typedef int nothing;\n")
  add_library(tenon-lapack MODULE ${CMAKE_CURRENT_BINARY_DIR}/lapack_link.c)
  target_link_options(tenon-lapack PRIVATE LINKER:--no-as-needed)
  target_link_libraries(tenon-lapack PRIVATE ${TENON_LAPACK})
  add_dependencies(python_package tenon-lapack)
  install(TARGETS tenon-lapack DESTINATION tenon COMPONENT python)
endif()
