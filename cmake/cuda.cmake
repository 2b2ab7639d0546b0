# Sets ONCHIP_WITH_CUDA, and enables the language if a recent enough toolkit is present.
set(ONCHIP_WITH_CUDA OFF)
if(ONCHIP_CUDA)
  include(CheckLanguage)
  set(CMAKE_CUDA_ARCHITECTURES 90a-real)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 13.0 QUIET)
  endif()
  if(CUDAToolkit_FOUND)
    set(ONCHIP_WITH_CUDA ON)
  else()
    set(level WARNING)
    if(NOT ONCHIP_CUDA STREQUAL AUTO)
      set(level FATAL_ERROR)
    endif()
    message(${level} "No CUDA back end: install the CUDA toolkit 13.0 or later and put nvcc on PATH")
  endif()
endif()

if(ONCHIP_WITH_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  # Kernels call the constexpr index maps of layout/ and plan/.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
  if(ONCHIP_STRICT)
    add_compile_options(
      "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xptxas=-warn-spills,-warn-lmem-usage>")
  endif()
endif()

# Adds CUDA files that are built for every supported GPU, where the rest are for Hopper alone.
function(onchip_portable_sources target)
  add_library(${target}_portable OBJECT ${ARGN})
  set_target_properties(${target}_portable PROPERTIES CUDA_ARCHITECTURES OFF)
  # Two passes of the front end serve four targets.
  target_compile_options(${target}_portable PRIVATE
    -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,sm_100,sm_120])
  target_include_directories(${target}_portable PRIVATE
    $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_portable>)
endfunction()
