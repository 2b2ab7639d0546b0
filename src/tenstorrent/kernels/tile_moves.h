// Moves between rings and the tile registers. Three processors compile a compute kernel: one
// unpacks, one does the arithmetic and one packs, and each keeps only its part of these calls.
#pragma once

#include "compute_kernel_api/common.h"
#include "compute_kernel_api/matmul.h"
#include "compute_kernel_api/tile_move_copy.h"

#include "arguments.h"

#ifdef TRISC_MATH
#include "llk_math_eltwise_unary_sfpu_init.h"
#include "llk_math_eltwise_unary_sfpu_params.h"
#include "registers.h"

// Runs a function of the kernel's namespace `vectors`.
#define ON_VECTORS(call)                                                   \
  do {                                                                     \
    llk_math_eltwise_unary_sfpu_init<SfpuType::unused, false>();           \
    llk_math_eltwise_unary_sfpu_params<false>([&] { vectors::call; }, 0,   \
                                              int{VectorMode::RC_custom}); \
  } while (false)
#else
#define ON_VECTORS(call) static_cast<void>(0)
#endif

namespace onchip::tenstorrent {

// cb_reserve_back finds room in a full ring whenever its 16-bit counts straddle their wrap.
inline void reserve(Ring ring, int32_t num_tiles) {
#ifdef TRISC_PACK
  const auto& state = get_local_cb_interface(ring);
  const auto num_taken = reinterpret_cast<uint32_t>(get_cb_tiles_acked_ptr(ring));
  while (static_cast<uint16_t>(state.tiles_received + num_tiles - reg_read(num_taken)) >
         state.fifo_num_pages) {
  }
#endif
}

// copy_tile_init, less a debug bit that it sets for float32: ttsim refuses that bit, and later
// releases of Metalium no longer set it here.
inline void start_copying(Ring ring) {
  reconfig_data_format_srca(ring);
#ifdef TRISC_UNPACK
  cfg_reg_rmw_tensix<THCON_SEC0_REG2_Haloize_mode_RMW>(0);
  _llk_unpack_A_init_<BroadcastType::NONE, false, EltwiseBinaryReuseDestType::NONE, UnpackToDestEn>(
      0, 0, FACE_R_DIM, /*faces*/ 4, unpack_src_format[ring], unpack_dst_format[ring]);
#else
  copy_tile_init(ring);
#endif
}

// For float32 the unpacker writes the register itself. Blackhole's copy_tile follows that with an
// undefined instruction, against a race with the packer that our taking turns with it rules out.
inline void copy_first_tile(Ring ring, int32_t slot) {
#ifdef TRISC_MATH
  if (is_float32(ring)) {
    math::math_unpack_to_dest_math_ready();
    math::set_dst_write_addr<DstTileLayout::Default, DstTileShape::Tile32x32, true>(slot);
    return math::math_unpack_to_dest_tile_ready();
  }
#endif
  copy_tile(ring, 0, slot);
}

// Moves a ring's first tiles into consecutive registers.
[[gnu::noinline]] inline void take(Ring ring, int32_t slot, int32_t num_tiles = 1) {
  start_copying(ring);
  for (int32_t i = 0; i < num_tiles; ++i) {
    cb_wait_front(ring, 1);
    copy_first_tile(ring, slot + i);
    cb_pop_front(ring, 1);
  }
}

[[gnu::noinline]] inline void give(Ring ring, int32_t slot, int32_t num_tiles = 1) {
  pack_reconfig_data_format(ring);
  for (int32_t i = 0; i < num_tiles; ++i) {
    reserve(ring, 1);
    pack_tile(slot + i, ring);
    cb_push_back(ring, 1);
  }
}

// The reader fills some rings by whole batches.
inline void drop_padding(Ring ring, int32_t num_used) {
  if (num_used < kBatchTiles) cb_pop_front(ring, kBatchTiles - num_used);
}

// Calls stage(strip, batch) for the whole band, with the batch's keys at the front of their ring.
template <class Stage>
void sweep(const Core& core, QueryBand band, bool needs_keys, Stage stage) {
  const int32_t num_tiles = needs_keys ? kBatchTiles * core.split.dim_tiles : 0;
  core.for_each_batch([&](Range batch) {
    if (num_tiles != 0) cb_wait_front(kKeyRing, num_tiles);
    for (int32_t strip = band.strips.begin; strip < band.strips.end; ++strip) stage(strip, batch);
    if (num_tiles != 0) cb_pop_front(kKeyRing, num_tiles);
  });
}

}  // namespace onchip::tenstorrent
