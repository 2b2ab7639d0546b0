/* Generating tokens: a dense output head, sampling, and whole Llama-family models.
 *
 * These calls take all that changes between steps from memory on the device, and keep no state.
 * They run on the CPU and the GPU; Tenstorrent gives ONCHIP_UNSUPPORTED. */
#ifndef ONCHIP_DECODER_H_
#define ONCHIP_DECODER_H_

#include "onchip/onchip.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Padding, and the result where no token can be chosen. */
#define ONCHIP_NO_TOKEN (-1)

/* Applied in this order. A token that ties with a kept one is kept. */
typedef struct onchip_sampling {
  double temperature; /* 0 takes the first of the largest logits */
  int64_t top_k;      /* 0 for all */
  double top_p;       /* keeps the fewest likeliest tokens that hold this share; 1 for all */
  uint64_t seed;
} onchip_sampling;

/* out[batch, N] = rms_norm(x[batch, K]) * w[N, K]^T, in float32. `norm` may be null. On the CPU a
 * float64 `out` selects the slow fp64 reference. */
ONCHIP_API onchip_status onchip_output_head(const onchip_tensor* x, const onchip_tensor* w,
                                            const onchip_tensor* norm, double norm_eps,
                                            const onchip_tensor* out, onchip_stream stream);

/* Draws int32 out[batch] from logits[batch, vocabulary]. Row b's random number depends only on the
 * seed, b and counters[b]; `counters` is int32 or int64, or null for zeros. A row with a NaN or no
 * finite maximum gets ONCHIP_NO_TOKEN. */
ONCHIP_API onchip_status onchip_sample(const onchip_tensor* logits, const onchip_tensor* counters,
                                       const onchip_tensor* out, const onchip_sampling* sampling,
                                       onchip_stream stream);

/* The same in fp64, slowly, on the CPU. */
ONCHIP_API onchip_status onchip_reference_sample(const onchip_tensor* logits,
                                                 const onchip_tensor* counters,
                                                 const onchip_tensor* out,
                                                 const onchip_sampling* sampling);

typedef enum onchip_rope_scaling {
  ONCHIP_ROPE_UNSCALED = 0,
  ONCHIP_ROPE_LINEAR = 1, /* needs `factor` */
  ONCHIP_ROPE_LLAMA3 = 2, /* these two need every number */
  ONCHIP_ROPE_YARN = 3
} onchip_rope_scaling;

/* The comments give the names in a config.json. */
typedef struct onchip_rope {
  double theta;
  double factor;
  double original_context; /* original_max_position_embeddings */
  double low_turns;        /* low_freq_factor, or beta_slow */
  double high_turns;       /* high_freq_factor, or beta_fast */
  int32_t scaling;         /* an onchip_rope_scaling */
  int32_t whole_steps;     /* YaRN's truncate */
} onchip_rope;

/* Fills `inv_freq`, a contiguous float32 [head_dim / 2] on the CPU. */
ONCHIP_API onchip_status onchip_rope_frequencies(const onchip_rope* rope,
                                                 const onchip_tensor* inv_freq);

typedef struct onchip_projection {
  const onchip_weight* w;
  const onchip_tensor* bias; /* may be null */
} onchip_projection;

typedef struct onchip_layer {
  const onchip_tensor* attention_norm;
  onchip_projection qkv[3];    /* joined in the first if their groups allow, with the others null */
  const onchip_tensor* q_norm; /* these two may be null */
  const onchip_tensor* k_norm;
  onchip_projection o;
  const onchip_tensor* mlp_norm;
  onchip_projection gate_up; /* interleaved, for SwiGLU */
  onchip_projection down;
  int64_t window; /* 0 for none */
} onchip_layer;

typedef struct onchip_model {
  /* [vocabulary, hidden]. Its type and device are those of the activations and the cache. */
  const onchip_tensor* embeddings;
  const onchip_layer* layers;
  int64_t num_layers;
  const onchip_tensor* norm;
  const onchip_weight* head; /* one of these two is null */
  const onchip_tensor* dense_head;
  const onchip_tensor* inv_freq; /* as in onchip_attention_fusions, like the next two */
  double rope_factor;
  double norm_eps;
  int64_t q_heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t context; /* the most tokens of a sequence */
} onchip_model;

/* One pass over each sequence's new tokens. All tensors but `logits` are int32. */
typedef struct onchip_decoder_call {
  const onchip_tensor* tokens;     /* [batch, new tokens] */
  const onchip_tensor* page_table; /* [batch, pages of a sequence] */
  /* [batch], counting the new tokens. If a length is less than their number, the row begins with
   * ONCHIP_NO_TOKEN. A sequence of length 0 takes no part. */
  const onchip_tensor* lengths;
  void* cache; /* whole pages, aligned to 16; they need not be cleared */
  int64_t cache_bytes;
  int64_t page_slots;
  void* scratch; /* aligned to 16 */
  int64_t scratch_bytes;
  const onchip_tensor* logits; /* null, or gets float32 [batch, vocabulary] for the last tokens */
  /* Null, or gets a sampled token for each sequence, as [batch]; it may be the memory of `tokens`.
   * Each length then grows by one, ready for the next call. It becomes 0 instead at a stop token,
   * at ONCHIP_NO_TOKEN, or at the end of the context or the page table. */
  const onchip_tensor* next;
  const onchip_tensor* stop_tokens; /* null, or a list */
  onchip_sampling sampling;         /* its counters are the lengths */
} onchip_decoder_call;

typedef struct onchip_decoder onchip_decoder;

/* Fails with the reason if no decoder can run there; ask before loading a model. */
ONCHIP_API onchip_status onchip_decoder_check_device(onchip_device device);

/* Checks the model and copies its descriptors. The memory that they describe stays yours. */
ONCHIP_API onchip_status onchip_decoder_create(const onchip_model* model, onchip_decoder** decoder);
ONCHIP_API void onchip_decoder_free(onchip_decoder* decoder);

/* The size of one page, which holds `page_slots` tokens for all layers. */
ONCHIP_API onchip_status onchip_decoder_page_bytes(const onchip_decoder* decoder,
                                                   int64_t page_slots, int64_t* num_bytes);

/* The scratch memory for `tokens` of shape [batch, num_tokens]. Calls that may overlap need one
 * each. */
ONCHIP_API onchip_status onchip_decoder_scratch(const onchip_decoder* decoder, int64_t batch,
                                                int64_t num_tokens, int64_t* num_bytes);

/* When it refuses its arguments, it has written to nothing but the scratch memory. */
ONCHIP_API onchip_status onchip_decoder_run(const onchip_decoder* decoder,
                                            const onchip_decoder_call* call, onchip_stream stream);

#ifdef __cplusplus
}
#endif

#endif /* ONCHIP_DECODER_H_ */
