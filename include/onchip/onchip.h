/* The C API of onchip: 4-bit weights times 16-bit activations, softmax and attention scores.
 *
 * A checkpoint's tensors become an onchip_plain on the host. That is packed into a buffer which you
 * allocate, and an onchip_weight describes the buffer:
 *
 *   onchip_plain_from_gptq(&qweight, &qzeros, &scales, NULL, 128, 1, &plain);
 *   onchip_weight_describe(plain, device, &w);
 *   cudaMalloc(&w.data, w.num_bytes);
 *   onchip_weight_pack(plain, &w, stream);
 *   onchip_plain_free(plain);
 *   onchip_linear(&x, &w, NULL, &out, NULL, stream);
 *
 * Every call is thread-safe, and writes nothing when it refuses its arguments. */
#ifndef ONCHIP_ONCHIP_H_
#define ONCHIP_ONCHIP_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ONCHIP_API __attribute__((visibility("default")))
#define ONCHIP_MAX_DIMS 8

typedef enum onchip_status {
  ONCHIP_OK = 0,
  ONCHIP_INVALID_VALUE = 1,
  ONCHIP_INVALID_TYPE = 2,
  ONCHIP_UNSUPPORTED = 3, /* by this build or this device */
  ONCHIP_OUT_OF_MEMORY = 4,
  ONCHIP_FAILED = 5
} onchip_status;

typedef enum onchip_dtype {
  ONCHIP_FLOAT16 = 0,
  ONCHIP_BFLOAT16 = 1,
  ONCHIP_FLOAT32 = 2,
  ONCHIP_FLOAT64 = 3,
  ONCHIP_INT32 = 4,
  ONCHIP_INT64 = 5,
  ONCHIP_BOOL = 6 /* one byte */
} onchip_dtype;

typedef enum onchip_device_type {
  ONCHIP_CPU = 0,
  ONCHIP_CUDA = 1,
  ONCHIP_TENSTORRENT = 2 /* such a tensor is in host memory, and each call sends it to the chip */
} onchip_device_type;

typedef struct onchip_device {
  int32_t type;  /* an onchip_device_type */
  int32_t index; /* 0 for the CPU */
} onchip_device;

/* A cudaStream_t on a GPU; ignored on the CPU. */
typedef void* onchip_stream;

typedef struct onchip_tensor {
  void* data;
  onchip_device device;
  int32_t dtype; /* an onchip_dtype */
  int32_t ndim;
  int64_t shape[ONCHIP_MAX_DIMS];
  int64_t strides[ONCHIP_MAX_DIMS]; /* in elements */
} onchip_tensor;

/* A weight on the host, in no back end's layout. */
typedef struct onchip_plain onchip_plain;

/* Describes a packed weight. Set `data` and, as told below, `settled`; the rest is read-only.
 * Packed bytes are for this process only: their layout may change in any release. */
typedef struct onchip_weight {
  void* data; /* num_bytes bytes on `device`, aligned to 16 */
  int64_t num_bytes;
  int64_t n; /* outputs */
  int64_t k; /* inputs */
  onchip_device device;
  /* Kernels read a settled weight before the kernel ahead of them has ended. If you write to the
   * buffer yourself, or point `data` at a copy, clear this or call onchip_weight_settle. */
  int32_t settled;
  int32_t layout[13];
} onchip_weight;

/* All zero gives the defaults. */
typedef struct onchip_linear_options {
  int32_t split_k;         /* the number of parts of K; 0 lets the planner choose */
  int32_t batch_invariant; /* a row's bits depend neither on the other rows nor on their number */
  int32_t no_overlap;      /* turns programmatic dependent launch off */
  int32_t reserved[5];
} onchip_linear_options;

typedef enum onchip_causal {
  ONCHIP_NOT_CAUSAL = 0,
  ONCHIP_CAUSAL = 1,         /* the last query is aligned with the last key */
  ONCHIP_CAUSAL_TOP_LEFT = 2 /* the first with the first */
} onchip_causal;

/* Applied to the scores in this order, and then the mask. */
typedef struct onchip_score_options {
  double scale;       /* has no default: for attention it is usually 1 / sqrt(dim) */
  double softcap;     /* c gives c * tanh(score / c); 0 for none */
  int64_t window;     /* with `causal`, keeps this many keys up to the query's own; 0 for all */
  int32_t causal;     /* an onchip_causal */
  int32_t no_overlap; /* turns programmatic dependent launch off */
  void* scratch;      /* for key scores on a GPU; aligned to 16 */
  int64_t scratch_bytes;
} onchip_score_options;

typedef enum onchip_reduce { ONCHIP_SUM = 1, ONCHIP_MAX = 2 } onchip_reduce;

ONCHIP_API const char* onchip_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
ONCHIP_API const char* onchip_last_error(void);

/* Writes the device's name, or fails with the reason it cannot be used. */
ONCHIP_API onchip_status onchip_device_name(onchip_device device, char* name, size_t capacity);

/* A view of contiguous memory. */
ONCHIP_API onchip_tensor onchip_tensor_view(void* data, onchip_dtype dtype, onchip_device device,
                                            int32_t ndim, const int64_t* shape);

/* These read contiguous CPU tensors and keep no pointer to them. `group_size` is the config's, -1
 * for one group per row, or 0 to infer it from the shapes. `g_idx` may be null. */
ONCHIP_API onchip_status onchip_plain_from_gptq(const onchip_tensor* qweight,
                                                const onchip_tensor* qzeros,
                                                const onchip_tensor* scales,
                                                const onchip_tensor* g_idx, int64_t group_size,
                                                int32_t version, onchip_plain** plain);
ONCHIP_API onchip_status onchip_plain_from_awq(const onchip_tensor* qweight,
                                               const onchip_tensor* qzeros,
                                               const onchip_tensor* scales, int64_t group_size,
                                               onchip_plain** plain);
/* Rounds `dense`, of shape [N, K], to the nearest 4-bit values. Its group size cannot be 0. */
ONCHIP_API onchip_status onchip_plain_quantize(const onchip_tensor* dense, int64_t group_size,
                                               int32_t symmetric, onchip_plain** plain);

/* What looked wrong in the checkpoint, or null. Valid while `plain` is. */
ONCHIP_API const char* onchip_plain_warning(const onchip_plain* plain);

/* `out` is a contiguous CPU tensor of shape [N, K], in float32 or float64. */
ONCHIP_API onchip_status onchip_plain_dequantize(const onchip_plain* plain,
                                                 const onchip_tensor* out);

ONCHIP_API void onchip_plain_free(onchip_plain* plain);

/* Fills in all of `w` but `data`. */
ONCHIP_API onchip_status onchip_weight_describe(const onchip_plain* plain, onchip_device device,
                                                onchip_weight* w);

/* Fills w's buffer and settles it. `plain` must have the form that `w` was described for. It waits
 * for the stream, as does unpacking. */
ONCHIP_API onchip_status onchip_weight_pack(const onchip_plain* plain, onchip_weight* w,
                                            onchip_stream stream);

/* Free the result before w's buffer, which it may view. */
ONCHIP_API onchip_status onchip_weight_unpack(const onchip_weight* w, onchip_stream stream,
                                              onchip_plain** plain);

/* Copies between two weights of one form on one device, and settles the target. */
ONCHIP_API onchip_status onchip_weight_copy(const onchip_weight* from, onchip_weight* to,
                                            onchip_stream stream);

/* Says that your own writes to the buffer have all been queued on `stream`. */
ONCHIP_API onchip_status onchip_weight_settle(onchip_weight* w, onchip_stream stream);

/* out[..., N] = x[..., K] * w^T + bias[N], with any strides. x is float16 or bfloat16, or float32
 * on the CPU; `out` has x's type or float32. `bias` and `options` may be null. On a GPU the call
 * allocates nothing, does not synchronize and can be captured in a graph. */
ONCHIP_API onchip_status onchip_linear(const onchip_tensor* x, const onchip_weight* w,
                                       const onchip_tensor* bias, const onchip_tensor* out,
                                       const onchip_linear_options* options, onchip_stream stream);

/* The same in fp64, slowly: the tensors are on the CPU and `out` is float64. */
ONCHIP_API onchip_status onchip_reference_linear(const onchip_tensor* x, const onchip_plain* w,
                                                 const onchip_tensor* bias,
                                                 const onchip_tensor* out);

/* These three take float16, bfloat16 or float32 with any strides. `mask` may be null; it broadcasts
 * to the scores, and keeps what is true or, if it holds floats, is added. A row with nothing kept
 * gives zeros. On the CPU a float64 `out` selects the slow fp64 reference.
 *
 * On a GPU they allocate nothing, do not synchronize and can be captured in a graph. There q and k
 * are 16-bit, with contiguous tokens that are aligned to 16 bytes and have at most 256 elements. */

/* `out` has x's shape and type, and may be x. */
ONCHIP_API onchip_status onchip_softmax(const onchip_tensor* x, int32_t dim,
                                        const onchip_tensor* mask, const onchip_tensor* out,
                                        const onchip_score_options* options, onchip_stream stream);

/* q and k are [batch, heads, tokens, dim], and k's heads divide q's. `out` is
 * [batch, heads, queries, keys], in q's type. */
ONCHIP_API onchip_status onchip_attention_probs(const onchip_tensor* q, const onchip_tensor* k,
                                                const onchip_tensor* mask, const onchip_tensor* out,
                                                const onchip_score_options* options,
                                                onchip_stream stream);

/* The same, folded over the queries by an onchip_reduce: `out` is float32 [batch, heads, keys]. */
ONCHIP_API onchip_status onchip_attention_key_scores(const onchip_tensor* q, const onchip_tensor* k,
                                                     const onchip_tensor* mask,
                                                     const onchip_tensor* out, int32_t reduce,
                                                     const onchip_score_options* options,
                                                     onchip_stream stream);

/* How much scratch memory that needs on q's device. Calls that may overlap need one each. */
ONCHIP_API onchip_status onchip_attention_key_scores_scratch(const onchip_tensor* q,
                                                             int64_t* num_bytes);

#ifdef __cplusplus
}
#endif

#endif /* ONCHIP_ONCHIP_H_ */
