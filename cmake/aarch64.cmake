# A toolchain file: builds for AArch64 Linux with Debian's cross compiler, and tests under qemu-user.
# -DCMAKE_SYSROOT=FOLDER names the target's libraries, such as scripts/make-sysroot unpacks. Without
# it they are this machine's own arm64 packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${CMAKE_SYSROOT}/)
if(CMAKE_SYSROOT)
  # The compiler has a C library of its own, whose headers must not be mixed with the sysroot's.
  set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${CMAKE_SYSROOT}/usr/include/aarch64-linux-gnu
                                           ${CMAKE_SYSROOT}/usr/include)
endif()

set(ENV{PKG_CONFIG_SYSROOT_DIR} "${CMAKE_SYSROOT}")
set(ENV{PKG_CONFIG_LIBDIR}
    ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
