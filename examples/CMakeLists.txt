find_path(STB_INCLUDE_DIR stb_easy_font.h PATH_SUFFIXES stb REQUIRED)
add_library(canvas STATIC canvas.c)
target_link_libraries(canvas PUBLIC tenon m)
target_include_directories(canvas SYSTEM PRIVATE ${STB_INCLUDE_DIR})

add_executable(fashion_mnist fashion_mnist.c display.c)
target_link_libraries(fashion_mnist PRIVATE canvas)

add_executable(pinn pinn.c)
target_link_libraries(pinn PRIVATE canvas)
add_test(NAME example_pinn COMMAND pinn)
