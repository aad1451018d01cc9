add_executable(fashion_mnist fashion_mnist.c display.c)
target_link_libraries(fashion_mnist PRIVATE tenon m)
find_path(STB_INCLUDE_DIR stb_easy_font.h PATH_SUFFIXES stb REQUIRED)
target_include_directories(fashion_mnist SYSTEM PRIVATE ${STB_INCLUDE_DIR})
