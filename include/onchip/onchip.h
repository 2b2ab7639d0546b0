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
  ONCHIP_BOOL = 6, /* one byte */
  ONCHIP_UINT8 = 7,
  ONCHIP_INT8 = 8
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

/* ggml's numbers for the block types of GGUF. */
typedef enum onchip_gguf_type {
  ONCHIP_Q4_0 = 2,
  ONCHIP_Q4_1 = 3,
  ONCHIP_Q5_0 = 6,
  ONCHIP_Q5_1 = 7,
  ONCHIP_Q8_0 = 8,
  ONCHIP_Q4_K = 12,
  ONCHIP_Q5_K = 13,
  ONCHIP_Q6_K = 14
} onchip_gguf_type;

/* What an onchip_plain holds, and so the tensors that it is written to. */
typedef struct onchip_plain_form {
  int64_t n;
  int64_t k;
  int64_t num_groups;
  int64_t group_size;     /* of the longest group */
  int32_t scale_dtype;    /* an onchip_dtype */
  int32_t zero_points;    /* it has whole-number zero points; without them or offsets, all are 8 */
  int32_t act_order;      /* its groups are not ranges of inputs, in order */
  int32_t needs_g_idx;    /* the shapes do not tell its groups */
  int32_t gguf_type;      /* ONCHIP_Q4_1 or ONCHIP_Q4_K if it has real offsets, else 0 */
  int32_t gguf_row_bytes; /* in that type */
  int32_t reserved[4];
} onchip_plain_form;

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
  int32_t reserved;
  void* scratch; /* optional, and aligned to 16; see onchip_linear_scratch */
  int64_t scratch_bytes;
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
  void* scratch;      /* for key scores and attention on a GPU; aligned to 16 */
  int64_t scratch_bytes;
} onchip_score_options;

typedef enum onchip_reduce { ONCHIP_SUM = 1, ONCHIP_MAX = 2 } onchip_reduce;

/* Output i is f(row 2 i) * (row 2 i + 1) of the product; see onchip_plain_interleave. */
typedef enum onchip_activation {
  ONCHIP_NO_ACTIVATION = 0,
  ONCHIP_SWIGLU = 1,
  ONCHIP_GEGLU = 2 /* with GELU's tanh form */
} onchip_activation;

/* out = activation(rms_norm(x) * w^T + bias) + residual. All zero gives none of them. */
typedef struct onchip_linear_fusions {
  const onchip_tensor* norm; /* RMSNorm's weights, [K] */
  double norm_eps;
  const onchip_tensor* residual; /* of out's shape; it may be `out` */
  int32_t activation;            /* an onchip_activation; with one, `out` is [..., N / 2] */
} onchip_linear_fusions;

/* Query i of sequence b is at position lengths[b] - queries + i; before 0 it is padding. Each head
 * of q and k is normed, rotated and rounded, and k and v are stored in the cache at that position.
 * Any tensor may be null. */
typedef struct onchip_attention_fusions {
  const onchip_tensor* k; /* [batch, key heads, queries, dim]; given together with v */
  const onchip_tensor* v;
  const onchip_tensor* q_norm; /* RMSNorm's weights, [dim] */
  const onchip_tensor* k_norm;
  double norm_eps;
  /* float32 [r], usually dim / 2: elements i and r + i turn by position * inv_freq[i]. */
  const onchip_tensor* inv_freq;
  double rope_factor; /* multiplies the turned elements; has no default, and is usually 1 */
} onchip_attention_fusions;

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
/* `zero_point` and `g_idx` may be null. `shape` is {N, K}; null takes K from `g_idx`, or else from
 * whole words. */
ONCHIP_API onchip_status onchip_plain_from_compressed_tensors(
    const onchip_tensor* packed, const onchip_tensor* scale, const onchip_tensor* zero_point,
    const onchip_tensor* g_idx, const int64_t* shape, int64_t group_size, onchip_plain** plain);
/* `blocks` is the uint8 data of an [n, k] tensor of type Q4_0, Q4_1 or Q4_K. */
ONCHIP_API onchip_status onchip_plain_from_gguf(const onchip_tensor* blocks, int32_t type,
                                                int64_t n, int64_t k, onchip_plain** plain);
/* Rounds `dense`, of shape [N, K], to the nearest 4-bit values. Its group size cannot be 0. */
ONCHIP_API onchip_status onchip_plain_quantize(const onchip_tensor* dense, int64_t group_size,
                                               int32_t symmetric, onchip_plain** plain);

/* Joins weights with the same groups of inputs along N. */
ONCHIP_API onchip_status onchip_plain_concat(const onchip_plain* const* parts, size_t count,
                                             onchip_plain** plain);
/* The same for two weights of one shape, whose rows then alternate. */
ONCHIP_API onchip_status onchip_plain_interleave(const onchip_plain* gate, const onchip_plain* up,
                                                 onchip_plain** plain);
/* Part `index` of `count` equal ones along N (dim 0) or K (dim 1), where a cut may split a group.
 */
ONCHIP_API onchip_status onchip_plain_shard(const onchip_plain* whole, int32_t dim, int64_t index,
                                            int64_t count, onchip_plain** plain);

ONCHIP_API onchip_status onchip_plain_get_form(const onchip_plain* plain, onchip_plain_form* form);

/* These write a weight exactly, to contiguous CPU tensors that its form gives the shapes of. The
 * first is for a gguf_type of 0; `zero_point` and `g_idx` are int32, or null if it needs none. */
ONCHIP_API onchip_status onchip_plain_to_compressed_tensors(const onchip_plain* plain,
                                                            const onchip_tensor* packed,
                                                            const onchip_tensor* scale,
                                                            const onchip_tensor* zero_point,
                                                            const onchip_tensor* g_idx);
ONCHIP_API onchip_status onchip_plain_to_gguf(const onchip_plain* plain,
                                              const onchip_tensor* blocks);

/* Decodes the types of more than 4 bits into `out`, a contiguous float32 [N, K] on the CPU. */
ONCHIP_API onchip_status onchip_gguf_dequantize(const onchip_tensor* blocks, int32_t type,
                                                const onchip_tensor* out);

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

/* The scratch memory on x's device with which that call is fastest. It is 0 except on a GPU, for
 * an act-order weight or unaligned x. Calls that may overlap need one each. */
ONCHIP_API onchip_status onchip_linear_scratch(const onchip_tensor* x, const onchip_weight* w,
                                               const onchip_tensor* out,
                                               const onchip_linear_options* options,
                                               int64_t* num_bytes);

/* onchip_linear in fp64, slowly: the tensors are on the CPU and `out` is float64. */
ONCHIP_API onchip_status onchip_reference_linear(const onchip_tensor* x, const onchip_plain* w,
                                                 const onchip_tensor* bias,
                                                 const onchip_tensor* out);

/* The three calls above with fusions, which may be null. On a GPU some fusions cannot do without
 * scratch memory, so always ask. Tenstorrent has none. */
ONCHIP_API onchip_status onchip_fused_linear(const onchip_tensor* x, const onchip_weight* w,
                                             const onchip_tensor* bias,
                                             const onchip_linear_fusions* fusions,
                                             const onchip_tensor* out,
                                             const onchip_linear_options* options,
                                             onchip_stream stream);
ONCHIP_API onchip_status onchip_fused_linear_scratch(const onchip_tensor* x, const onchip_weight* w,
                                                     const onchip_linear_fusions* fusions,
                                                     const onchip_tensor* out,
                                                     const onchip_linear_options* options,
                                                     int64_t* num_bytes);
ONCHIP_API onchip_status onchip_reference_fused_linear(const onchip_tensor* x,
                                                       const onchip_plain* w,
                                                       const onchip_tensor* bias,
                                                       const onchip_linear_fusions* fusions,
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

/* softmax(scale * q k^T + mask) v. v is like k in all but its dim, and `out` is
 * [batch, heads, queries, v's dim]. `lse` may be null; it gets the natural log of each row's sum of
 * exponentials, as float32 [batch, heads, queries].
 *
 * The offsets are both null, or int32 or int64 [sequences + 1]. Then the batch is one, there is no
 * mask, and sequence i has the tokens from offset i up to offset i + 1. They are for the CPU. */
ONCHIP_API onchip_status onchip_attention(const onchip_tensor* q, const onchip_tensor* k,
                                          const onchip_tensor* v, const onchip_tensor* q_offsets,
                                          const onchip_tensor* k_offsets, const onchip_tensor* mask,
                                          const onchip_tensor* out, const onchip_tensor* lse,
                                          const onchip_score_options* options,
                                          onchip_stream stream);

/* The same against a cache of [pages, key heads, slots, dim]. Sequence b has lengths[b] keys, of
 * which key j is in slot j % slots of page page_table[b][j / slots]. */
ONCHIP_API onchip_status onchip_paged_attention(
    const onchip_tensor* q, const onchip_tensor* k_pages, const onchip_tensor* v_pages,
    const onchip_tensor* page_table, const onchip_tensor* lengths, const onchip_tensor* mask,
    const onchip_tensor* out, const onchip_tensor* lse, const onchip_score_options* options,
    onchip_stream stream);

/* How much scratch memory either needs on q's device. Calls that may overlap need one each. */
ONCHIP_API onchip_status onchip_attention_scratch(const onchip_tensor* q, const onchip_tensor* v,
                                                  int64_t* num_bytes);

/* onchip_paged_attention with fusions, which may be null, and with the same scratch memory.
 * `lengths` counts the new tokens, and no two of them may share a slot. */
ONCHIP_API onchip_status onchip_fused_paged_attention(
    const onchip_tensor* q, const onchip_tensor* k_pages, const onchip_tensor* v_pages,
    const onchip_tensor* page_table, const onchip_tensor* lengths, const onchip_tensor* mask,
    const onchip_attention_fusions* fusions, const onchip_tensor* out, const onchip_tensor* lse,
    const onchip_score_options* options, onchip_stream stream);

#ifdef __cplusplus
}
#endif

#endif /* ONCHIP_ONCHIP_H_ */
