find_package(GTest REQUIRED)

add_library(onchip_test_support INTERFACE)
target_include_directories(onchip_test_support INTERFACE .)
target_link_libraries(onchip_test_support INTERFACE onchip_internal)

function(onchip_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE onchip_test_support onchip_c_api GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

onchip_test(host_tests host/attention_plan_test.cpp host/c_api_test.cpp host/dtype_test.cpp
  host/gemm_plan_test.cpp host/layout_test.cpp host/plan_test.cpp
  host/portable_linear_plan_test.cpp host/portable_score_plan_test.cpp host/score_plan_test.cpp)
if(ONCHIP_WITH_HIGHWAY)
  target_sources(host_tests PRIVATE host/cpu_linear_test.cpp host/cpu_scores_test.cpp)
endif()
target_sources(host_tests PRIVATE host/tenstorrent_test.cpp)

add_library(fuzz_targets STATIC fuzz/array.cpp fuzz/decoding.cpp fuzz/libfuzzer.cpp
  fuzz/operations.cpp fuzz/trial.cpp fuzz/weights.cpp)
target_link_libraries(fuzz_targets PUBLIC onchip_test_support)
onchip_test(fuzz_tests fuzz/seeded_test.cpp)
target_link_libraries(fuzz_tests PRIVATE fuzz_targets)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  set_source_files_properties(fuzz/array.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
  # The C API's link options would hide the sanitizer's allocator from other libraries.
  add_executable(fuzzer $<TARGET_OBJECTS:fuzz_targets> $<TARGET_OBJECTS:onchip_c_api>)
  target_link_libraries(fuzzer PRIVATE onchip_internal -fsanitize=fuzzer)
endif()

if(ONCHIP_WITH_CUDA)
  onchip_test(gpu_tests gpu/attention_test.cpp gpu/gemm_test.cpp gpu/plans_test.cpp
    gpu/portable_linear_test.cpp gpu/portable_scores_test.cpp gpu/probs_test.cpp
    gpu/settled_test.cu gpu/softmax_test.cpp gpu/tokens_test.cpp)
endif()
