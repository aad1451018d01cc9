# What `cmake --install` puts in place. No file there names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)

# Only the static library needs its dependencies' development files, so it is exported apart.
target_link_libraries(tenon_static INTERFACE
  "$<INSTALL_INTERFACE:Threads::Threads;PkgConfig::tenon_packages;${system_libraries}>")
install(TARGETS tenon EXPORT tenon-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenon_static EXPORT tenon-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenon_command)
install(DIRECTORY include/tenon TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tenon)

install(EXPORT tenon-shared NAMESPACE tenon:: DESTINATION ${config_folder})
install(EXPORT tenon-static NAMESPACE tenon:: DESTINATION ${config_folder})
configure_package_config_file(cmake/tenon-config.cmake.in package/tenon-config.cmake
                              INSTALL_DESTINATION ${config_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/tenon-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/tenon-config.cmake
              ${PROJECT_BINARY_DIR}/package/tenon-config-version.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE private_flags)
string(JOIN " " private_flags ${tenon_packages_LDFLAGS} ${private_flags} -pthread)
configure_file(cmake/tenon.pc.in package/tenon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/tenon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
