// The tile registers as the vector unit sees them.
//
// Keys run down a tile and queries across, so a sum over keys stays within lanes. A tile is four
// faces of 16 x 16, and a vector is the even or the odd columns of four rows of a face:
//
//   vector = 16 * (key / 16) + 8 * (query / 16) + 2 * (key % 16 / 4) + query % 2
//   lane   =  8 * (key % 4) + query % 16 / 2
//
// The queries thus fall into four sets of eight, each with vectors of its own. A statistic is one
// vector for the whole strip, in which lanes 8 * s to 8 * s + 7 belong to set s.
#pragma once

#include "functions.h"
#include "job.h"

// Vectors cannot be passed through memory, so a lambda that touches one must be inlined.
#define INLINED __attribute__((always_inline))

namespace onchip::tenstorrent {

using sfpi::dst_reg;

constexpr int kTileVectors = 32;
constexpr int kNumSets = 4;

constexpr int first_vector_of(int set) { return set / 2 * 8 + set % 2; }
constexpr int first_query_of(int vector) { return vector / 8 % 2 * 16 + vector % 2; }
constexpr int first_key_of(int vector) { return vector / 16 * 16 + vector % 8 / 2 * 4; }
// Relative to those. The constant holds twice the lane's number.
sfpi_inline vInt query_of_lane() { return vInt(sfpi::vConstTileId) & 14; }
sfpi_inline vInt key_of_lane() {
  return sfpi::reinterpret<vInt>(sfpi::shft(vUInt(vInt(sfpi::vConstTileId)), -4));
}

// Makes `vector` dst_reg[0]. Blackhole's compiler misencodes an index that is not a constant.
sfpi_inline void seek(int vector) {
  TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::WAIT_SFPU);
  TT_SETC16(DEST_TARGET_REG_CFG_MATH_Offset_ADDR32, 2 * vector);
  math::clear_dst_reg_addr();
}

sfpi_inline vFloat load(int vector) {
  seek(vector);
  return dst_reg[0];
}

sfpi_inline void store(int vector, vFloat value) {
  seek(vector);
  dst_reg[0] = value;
}

// Makes each vector of a set dst_reg[0] in turn, in the first tiles.
template <class Visit>
sfpi_inline void for_each_vector(int set, int num_tiles, Visit visit) {
#pragma GCC unroll 0
  for (int half_tile = 0; half_tile < 2 * num_tiles; ++half_tile) {
    seek(16 * half_tile + first_vector_of(set));
#pragma GCC unroll 0
    for (int rows = 0; rows < 4; ++rows, dst_reg += 2) visit();
  }
}

// Turns a vector for each set, from `sets` on, into one statistic.
template <class Combine>
sfpi_inline vFloat collect(int sets, Combine combine) {
  seek(sets);
  vFloat a = dst_reg[0], b = dst_reg[1], c = dst_reg[2], d = dst_reg[3];
  sfpi::subvec_transp(a, b, c, d);
  return combine(combine(a, b), combine(c, d));
}

// The reverse: each set's vector gets its queries' values, for all four keys. The transposition
// shuffles every vector register, so no other value may be live across either function.
sfpi_inline void spread(vFloat statistic, int sets) {
  store(sets, statistic);
  vFloat a = dst_reg[0], b = dst_reg[0], c = dst_reg[0], d = dst_reg[0];
  sfpi::subvec_transp(a, b, c, d);
  dst_reg[0] = a;
  dst_reg[1] = b;
  dst_reg[2] = c;
  dst_reg[3] = d;
}

}  // namespace onchip::tenstorrent
