// What an operation is given and what it answers, before anything runs.
#pragma once

#include <functional>
#include <vector>

#include "failure.h"

namespace shoalrt {

using Shape = std::vector<int64_t>;

// In an expected shape, an axis of any size.
constexpr int64_t kAny = -1;

struct Tensor {
  const void* data;
  Shape shape;

  // Every axis, and the number of elements, has been checked to fit.
  int operator[](int axis) const { return static_cast<int>(shape[axis]); }
};

// A shoalrt_call whose parts are checked as they are read.
class Call {
 public:
  explicit Call(const shoalrt_call& call) : call_(call) {}

  // The type of the first input, which is also the output's.
  int dtype() const { return call_.inputs[0].dtype; }
  int64_t attribute(int index) const { return call_.attributes[index]; }
  Tensor input(int index, const char* name, const Shape& expected, int dtype) const;
  Tensor input(int index, const char* name, const Shape& expected) const {
    return input(index, name, expected, dtype());
  }

 private:
  const shoalrt_call& call_;
};

Tensor checked(const shoalrt_tensor& tensor, const char* name, const Shape& expected, int dtype);

// Throws SHOALRT_INVALID with `otherwise`, unless the condition holds.
void require(bool condition, const char* otherwise);

// Returns `value`, or throws SHOALRT_UNSUPPORTED if it is over the limit.
int at_most(int64_t value, int64_t limit, const char* what);

// The positions of a map. Their limit keeps every index within a head in 32 bits.
inline int positions(int height, int width) {
  return at_most(int64_t{height} * width, 4096 * 4096, "the number of positions in a map");
}

struct Plan {
  Shape output;
  size_t workspace_bytes;
  std::function<void(void* output, void* workspace, void* stream)> launch;
};

Plan plan_agent_attention(const Call& call);
Plan plan_aggregated_attention(const Call& call);
Plan plan_axial_pool(const Call& call);
Plan plan_gems_pool(const Call& call);

}  // namespace shoalrt
