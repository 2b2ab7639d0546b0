# A project of its own, built by tools/install-metalium, since it links to Metalium's C++ runtime.
cmake_minimum_required(VERSION 3.24)
project(onchip_runner CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
add_compile_options(-O1 -Wall -Wextra)
find_package(TT-Metalium REQUIRED)
find_package(Threads REQUIRED)

add_executable(onchip-runner main.cpp metalium.cpp simulator.cpp)
target_include_directories(onchip-runner PRIVATE ../..)
target_link_libraries(onchip-runner PRIVATE TT::Metalium Threads::Threads)
target_link_options(onchip-runner PRIVATE "-L$<TARGET_FILE_DIR:TT::Metalium>")

# Metalium's package brings nng and flatbuffers.
find_library(nng_library nng REQUIRED)
find_path(nng_headers nng/nng.h REQUIRED)
add_executable(onchip-ttsim-bridge ttsim_bridge.cpp)
target_include_directories(onchip-ttsim-bridge SYSTEM PRIVATE ${nng_headers})
target_link_libraries(onchip-ttsim-bridge PRIVATE ${nng_library} Threads::Threads ${CMAKE_DL_LIBS})

install(TARGETS onchip-runner onchip-ttsim-bridge)
install(PROGRAMS wolfpine_bridge.py TYPE BIN RENAME onchip-wolfpine-bridge)
