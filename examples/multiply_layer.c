/* Multiplies by one layer of a GPTQ or AWQ checkpoint, on the GPU if there is one.
 *
 *   multiply_layer model.safetensors gptq model.layers.0.mlp.gate_proj
 */
#include <onchip/onchip.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "safetensors.h"

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

static const onchip_device kCpu = {ONCHIP_CPU, 0};

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(onchip_status status) { require(status == ONCHIP_OK, onchip_last_error()); }

/* onchip allocates no device memory: buffers are the caller's. */
static void* allocate(onchip_device device, size_t num_bytes) {
  void* memory = NULL;
  if (device.type == ONCHIP_CPU) memory = malloc(num_bytes);
#ifdef WITH_CUDA
  if (device.type == ONCHIP_CUDA) cudaMalloc(&memory, num_bytes);
#endif
  require(memory != NULL, "out of memory");
  return memory;
}

static void copy(onchip_device device, void* to, const void* from, size_t num_bytes) {
  if (device.type == ONCHIP_CPU) memcpy(to, from, num_bytes);
#ifdef WITH_CUDA
  if (device.type == ONCHIP_CUDA) {
    require(cudaMemcpy(to, from, num_bytes, cudaMemcpyDefault) == cudaSuccess, "a copy failed");
  }
#endif
}

static onchip_device best_device(void) {
#ifdef WITH_CUDA
  const onchip_device gpu = {ONCHIP_CUDA, 0};
  char name[256];
  if (onchip_device_name(gpu, name, sizeof name) == ONCHIP_OK) return gpu;
#endif
  return kCpu;
}

static onchip_plain* read_layer(const char* path, const char* format, const char* layer) {
  const int is_awq = strcmp(format, "awq") == 0;
  const int version = strcmp(format, "gptq_v2") == 0 ? 2 : 1;
  require(is_awq || version == 2 || strcmp(format, "gptq") == 0,
          "the format must be gptq, gptq_v2 or awq");
  safetensors file;
  require(safetensors_open(&file, path), "cannot read that file as safetensors");
  onchip_tensor qweight;
  onchip_tensor qzeros;
  onchip_tensor scales;
  onchip_tensor g_idx;
  require(safetensors_find(&file, layer, "qweight", &qweight) &&
              safetensors_find(&file, layer, "qzeros", &qzeros) &&
              safetensors_find(&file, layer, "scales", &scales),
          "the file has no qweight, qzeros and scales for that layer");
  const int has_g_idx = safetensors_find(&file, layer, "g_idx", &g_idx);

  onchip_plain* plain = NULL;
  check(is_awq ? onchip_plain_from_awq(&qweight, &qzeros, &scales, 0, &plain)
               : onchip_plain_from_gptq(&qweight, &qzeros, &scales, has_g_idx ? &g_idx : NULL, 0,
                                        version, &plain));
  if (onchip_plain_warning(plain) != NULL) fprintf(stderr, "%s\n", onchip_plain_warning(plain));
  safetensors_close(&file);
  return plain;
}

int main(int argc, char** argv) {
  require(argc == 3 || argc == 4, "usage: multiply_layer FILE gptq|gptq_v2|awq [LAYER]");
  onchip_plain* plain = read_layer(argv[1], argv[2], argc == 4 ? argv[3] : NULL);

  const onchip_device device = best_device();
  onchip_weight w;
  check(onchip_weight_describe(plain, device, &w));
  w.data = allocate(device, w.num_bytes);
  check(onchip_weight_pack(plain, &w, NULL));
  onchip_plain_free(plain);

  const uint16_t pattern[] = {0x3c00, 0xc000, 0x3800}; /* 1, -2 and 0.5 in fp16 */
  const size_t x_bytes = w.k * sizeof(uint16_t);
  const size_t y_bytes = w.n * sizeof(float);
  uint16_t* inputs = allocate(kCpu, x_bytes);
  float* outputs = allocate(kCpu, y_bytes);
  for (int64_t i = 0; i < w.k; ++i) inputs[i] = pattern[i % 3];

  const onchip_tensor x =
      onchip_tensor_view(allocate(device, x_bytes), ONCHIP_FLOAT16, device, 1, &w.k);
  const onchip_tensor y =
      onchip_tensor_view(allocate(device, y_bytes), ONCHIP_FLOAT32, device, 1, &w.n);
  copy(device, x.data, inputs, x_bytes);
  check(onchip_linear(&x, &w, NULL, &y, NULL, NULL));
  copy(device, outputs, y.data, y_bytes);

  printf("N = %lld, K = %lld, y =", (long long)w.n, (long long)w.k);
  for (int64_t i = 0; i < 4 && i < w.n; ++i) printf(" %.4f", outputs[i]);
  printf("\n");
  free(inputs);
  free(outputs);
  return 0;
}
