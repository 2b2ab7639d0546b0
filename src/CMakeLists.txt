# Everything below the C API. The layouts and planners need no CUDA, so they are always built.
add_library(onchip_internal STATIC
  core/dtype.cpp
  core/host_buffer.cpp
  core/parallel.cpp
  core/plain_weight.cpp
  core/tensor.cpp
  cuda/layout/pack.cpp
  cuda/layout/row_map.cpp
  cuda/layout/runs.cpp
  cuda/plan/attention_items.cpp
  cuda/plan/cost_model.cpp
  cuda/plan/decode_cost.cpp
  cuda/plan/decode_plan.cpp
  cuda/plan/gemm_cost.cpp
  cuda/plan/gemm_plan.cpp
  cuda/plan/linear_plan.cpp
  cuda/plan/planner.cpp
  cuda/plan/portable_linear_plan.cpp
  cuda/plan/portable_probs_plan.cpp
  cuda/plan/prefill_plan.cpp
  cuda/plan/probs_cost.cpp
  cuda/plan/probs_plan.cpp
  cuda/plan/route.cpp
  cuda/plan/score_rule.cpp
  cuda/plan/softmax_cost.cpp
  cuda/plan/softmax_plan.cpp
  decoder/decoder.cpp
  formats/awq.cpp
  formats/codes.cpp
  formats/compressed_tensors.cpp
  formats/gguf.cpp
  formats/gguf_blocks.cpp
  formats/gguf_dense.cpp
  formats/gptq.cpp
  formats/group_tables.cpp
  formats/grouping.cpp
  formats/quantize.cpp
  formats/reshape.cpp
  ops/attention.cpp
  ops/backends.cpp
  ops/linear.cpp
  ops/score_checks.cpp
  ops/scores.cpp
  ops/tokens.cpp
  ops/weight.cpp
  reference/backend.cpp
  reference/decoding.cpp
  reference/reference.cpp
  reference/scores.cpp)
target_include_directories(onchip_internal PUBLIC . ../include)
target_link_libraries(onchip_internal PUBLIC Threads::Threads OpenMP::OpenMP_CXX)

if(ONCHIP_WITH_HIGHWAY)
  target_sources(onchip_internal PRIVATE
    cpu/attention.cpp
    cpu/attention_block.cpp
    cpu/attention_probs.cpp
    cpu/backend.cpp
    cpu/kernels.cpp
    cpu/layout.cpp
    cpu/linear.cpp
    cpu/softmax.cpp
    cpu/targets.cpp)
  # The kernels keep vectors in arrays, which SVE forbids.
  target_compile_definitions(onchip_internal PUBLIC ONCHIP_WITH_HIGHWAY
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
  target_link_libraries(onchip_internal PUBLIC hwy::hwy)
endif()

if(ONCHIP_WITH_CUDA)
  target_sources(onchip_internal PRIVATE
    cuda/attention/attention.cpp
    cuda/attention/task.cpp
    cuda/backend.cpp
    cuda/decode/decode.cpp
    cuda/decode/kernels.cu
    cuda/fused/linear.cpp
    cuda/gemm/gemm.cpp
    cuda/gemm/kernels_bfloat16.cu
    cuda/gemm/kernels_float16.cu
    cuda/linear/kernels_bfloat16.cu
    cuda/linear/kernels_float16.cu
    cuda/linear/linear.cpp
    cuda/linear_portable/linear.cpp
    cuda/prefill/kernels_bfloat16.cu
    cuda/prefill/kernels_float16.cu
    cuda/prefill/prefill.cpp
    cuda/probs/kernels_bfloat16.cu
    cuda/probs/kernels_float16.cu
    cuda/probs/probs.cpp
    cuda/probs_portable/probs.cpp
    cuda/runtime/device.cpp
    cuda/runtime/tensor_map.cpp
    cuda/softmax/kernels.cu
    cuda/softmax/softmax.cpp)
  onchip_portable_sources(onchip_internal
    cuda/decode/kernels_portable.cu
    cuda/fused/passes.cu
    cuda/gemm/reorder.cu
    cuda/linear_portable/kernels_bfloat16.cu
    cuda/linear_portable/kernels_float16.cu
    cuda/probs_portable/kernels_bfloat16.cu
    cuda/probs_portable/kernels_float16.cu
    cuda/runtime/launch.cu
    cuda/softmax/kernels_portable.cu
    cuda/tokens/advance.cu
    cuda/tokens/embed.cu
    cuda/tokens/head.cu
    cuda/tokens/sample.cu)
  target_compile_definitions(onchip_internal PUBLIC ONCHIP_WITH_CUDA)
  # The static runtime looks for the driver only when a GPU is asked for.
  target_link_libraries(onchip_internal PUBLIC CUDA::cudart_static)
endif()

add_library(onchip_c_api OBJECT c_api/decoder.cpp c_api/onchip.cpp c_api/operations.cpp
  c_api/weights.cpp)
target_compile_definitions(onchip_c_api PRIVATE ONCHIP_VERSION="${PROJECT_VERSION}")
target_link_libraries(onchip_c_api PUBLIC onchip_internal)
# Our copy of the CUDA runtime must not stand in for another library's.
target_link_options(onchip_c_api INTERFACE LINKER:--exclude-libs,ALL)

if(NOT SKBUILD)
  add_library(onchip SHARED)
  add_library(onchip::onchip ALIAS onchip)
  target_link_libraries(onchip PRIVATE onchip_c_api)
  target_include_directories(onchip INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set_target_properties(onchip PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
