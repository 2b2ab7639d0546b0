# The library's side needs no Metalium, so it is always built. tools/install-metalium builds runner/.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(embedded "")
foreach(path IN LISTS kernels)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND embedded "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
configure_file(sources.cpp.in sources.cpp @ONLY)

target_sources(onchip_internal PRIVATE
  backend.cpp
  blocks.cpp
  channels.cpp
  device.cpp
  launch.cpp
  linear.cpp
  link/runner.cpp
  mask.cpp
  plan/linear_plan.cpp
  plan/plan.cpp
  plan/scores_plan.cpp
  plan/traffic.cpp
  scores.cpp
  tiles.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/sources.cpp)
