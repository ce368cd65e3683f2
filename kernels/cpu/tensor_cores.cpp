// mma.m16n8k8 as the PTX manual lays it out, with lane = 4 g + t. Sums are rounded as the CPU
// rounds them.
#include "platform.h"

namespace shoalrt {
namespace {

struct Operands {
  float* d;
  const uint32_t* a;
  const uint32_t* b;
};

// `unpack(operands, g, t, a, b)` copies one lane's registers into the matrices.
template <class Unpack>
void multiply(void* const* lanes, Unpack unpack) {
  float a[16][8], b[8][8], product[16][8] = {};
  for (int lane = 0; lane < cpu::kLanes; ++lane) {
    unpack(*static_cast<Operands*>(lanes[lane]), lane / 4, lane % 4, a, b);
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 8; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < cpu::kLanes; ++lane) {
    float* d = static_cast<Operands*>(lanes[lane])->d;
    for (int i = 0; i < 4; ++i) d[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

float from_f16(uint32_t pair, int index) {
  return __builtin_bit_cast(__half, static_cast<uint16_t>(pair >> 16 * index));
}

float from_tf32(uint32_t bits) { return __builtin_bit_cast(float, bits & 0xffffe000u); }

}  // namespace

void mma_f16(float (&d)[4], const uint32_t (&a)[2], uint32_t b) {
  Operands mine{d, a, &b};
  cpu::wait_for_warp(__LINE__, &mine, [](void* const* lanes) {
    multiply(lanes, [](const Operands& lane, int g, int t, auto& a, auto& b) {
      for (int i = 0; i < 4; ++i) a[g + i / 2 * 8][2 * t + i % 2] = from_f16(lane.a[i / 2], i % 2);
      for (int i = 0; i < 2; ++i) b[2 * t + i][g] = from_f16(*lane.b, i);
    });
  });
}

void mma_tf32(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  Operands mine{d, a, b};
  cpu::wait_for_warp(__LINE__, &mine, [](void* const* lanes) {
    multiply(lanes, [](const Operands& lane, int g, int t, auto& a, auto& b) {
      for (int i = 0; i < 4; ++i) a[g + i % 2 * 8][t + i / 2 * 4] = from_tf32(lane.a[i]);
      for (int i = 0; i < 2; ++i) b[t + i * 4][g] = from_tf32(lane.b[i]);
    });
  });
}

}  // namespace shoalrt
