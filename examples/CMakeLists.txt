# Builds on its own against an installed onchip. It needs cJSON (libcjson-dev on Debian).
cmake_minimum_required(VERSION 3.25)
project(onchip_examples C)

if(NOT TARGET onchip::onchip)
  find_package(onchip REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)

add_executable(multiply_layer multiply_layer.c)
target_link_libraries(multiply_layer PRIVATE onchip::onchip PkgConfig::cjson)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(multiply_layer PRIVATE WITH_CUDA)
  target_link_libraries(multiply_layer PRIVATE CUDA::cudart_static)
endif()
