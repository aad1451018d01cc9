# How Tenon is compiled. All of this holds for its own folders, and not for an enclosing project.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # A project that chooses no build type does not mean to have unoptimized kernels.
  string(PREPEND CMAKE_C_FLAGS "-O2 ")
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# What is installed still finds libraries that lie outside the system's folders.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# The results depend on NaN, infinities and the order of sums, whatever flags come from outside.
get_directory_property(inherited_flags COMPILE_OPTIONS)
if("${CMAKE_C_FLAGS} ${inherited_flags}" MATCHES "-Ofast|-f(fast|finite|unsafe)-math")
  add_compile_options(-fno-fast-math -fno-finite-math-only -fno-unsafe-math-optimizations)
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -ffp-contract=off
                    -fno-math-errno -fno-semantic-interposition)
if(TENON_WERROR)
  add_compile_options(-Werror)
endif()
if(TENON_SANITIZE)
  add_compile_options(-fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENON_SANITIZE})
endif()
if(TENON_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
