foreach(name sweep_plans sweep_scores)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE onchip_test_support)
endforeach()
