find_path(STB_INCLUDE_DIR stb_easy_font.h PATH_SUFFIXES stb REQUIRED)
add_library(canvas STATIC canvas.c)
target_link_libraries(canvas PUBLIC tenon m)
target_include_directories(canvas SYSTEM PRIVATE ${STB_INCLUDE_DIR})

add_executable(fashion_mnist fashion_mnist.c display.c)
target_link_libraries(fashion_mnist PRIVATE canvas)

add_executable(pinn pinn.c)
target_link_libraries(pinn PRIVATE canvas)
add_test(NAME example_pinn COMMAND pinn)

# GPT-2, Llama, their tokenizer and their files.
pkg_check_modules(language_packages REQUIRED IMPORTED_TARGET jansson libpcre2-8)
file(GLOB language_sources CONFIGURE_DEPENDS language/*.c)
add_library(language STATIC ${language_sources})
target_include_directories(language PUBLIC .)
target_compile_definitions(language PRIVATE _GNU_SOURCE)
target_link_libraries(language PUBLIC tenon m PkgConfig::language_packages)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE language)

add_executable(heisenberg heisenberg.c)
target_link_libraries(heisenberg PRIVATE canvas)
add_test(NAME example_heisenberg COMMAND heisenberg)

add_executable(finetune finetune.c)
target_link_libraries(finetune PRIVATE language canvas)

pkg_check_modules(classify_packages REQUIRED IMPORTED_TARGET jansson stb)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE tenon m PkgConfig::classify_packages)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE tenon Threads::Threads)
add_test(NAME example_serve COMMAND serve)
