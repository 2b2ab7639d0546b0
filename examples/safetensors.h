/* Just enough of safetensors for the example: a length, a JSON header, then the tensors' bytes. */
#ifndef ONCHIP_EXAMPLES_SAFETENSORS_H_
#define ONCHIP_EXAMPLES_SAFETENSORS_H_

#include <cJSON.h>
#include <fcntl.h>
#include <onchip/onchip.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct safetensors {
  char* bytes;
  size_t size;
  size_t data_offset;
  cJSON* header;
} safetensors;

static int safetensors_open(safetensors* file, const char* path) {
  const int descriptor = open(path, O_RDONLY);
  if (descriptor < 0) return 0;
  file->size = lseek(descriptor, 0, SEEK_END);
  file->bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  uint64_t length = 0;
  if (file->bytes == MAP_FAILED || file->size < sizeof length) return 0;
  memcpy(&length, file->bytes, sizeof length);
  if (length > file->size - sizeof length) return 0;
  file->data_offset = sizeof length + length;
  file->header = cJSON_ParseWithLength(file->bytes + sizeof length, length);
  return file->header != NULL;
}

/* Views the tensor `layer.name`, or `name` if `layer` is null. It must lie within the file. */
static int safetensors_find(const safetensors* file, const char* layer, const char* name,
                            onchip_tensor* tensor) {
  static const struct {
    const char* name;
    onchip_dtype dtype;
    double size;
  } kTypes[] = {{"F16", ONCHIP_FLOAT16, 2},
                {"BF16", ONCHIP_BFLOAT16, 2},
                {"F32", ONCHIP_FLOAT32, 4},
                {"I32", ONCHIP_INT32, 4},
                {"I64", ONCHIP_INT64, 8}};
  char key[512];
  snprintf(key, sizeof key, "%s%s%s", layer ? layer : "", layer ? "." : "", name);
  const cJSON* entry = cJSON_GetObjectItemCaseSensitive(file->header, key);
  const char* type = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
  const cJSON* sizes = cJSON_GetObjectItem(entry, "shape");
  const int ndim = cJSON_GetArraySize(sizes);
  if (type == NULL || ndim > 2) return 0;

  int64_t shape[2] = {1, 1};
  for (int dim = 0; dim < ndim; ++dim) shape[dim] = cJSON_GetArrayItem(sizes, dim)->valueint;
  const double begin =
      cJSON_GetNumberValue(cJSON_GetArrayItem(cJSON_GetObjectItem(entry, "data_offsets"), 0));
  for (size_t i = 0; i < sizeof kTypes / sizeof *kTypes; ++i) {
    const double end = begin + kTypes[i].size * (double)(shape[0] * shape[1]);
    if (strcmp(type, kTypes[i].name) == 0 && begin >= 0 &&
        end <= (double)(file->size - file->data_offset)) {
      const onchip_device cpu = {ONCHIP_CPU, 0};
      char* data = file->bytes + file->data_offset + (size_t)begin;
      *tensor = onchip_tensor_view(data, kTypes[i].dtype, cpu, ndim, shape);
      return 1;
    }
  }
  return 0;
}

static void safetensors_close(safetensors* file) {
  cJSON_Delete(file->header);
  munmap(file->bytes, file->size);
}

#endif /* ONCHIP_EXAMPLES_SAFETENSORS_H_ */
