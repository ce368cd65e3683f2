#include "call.h"

#include <algorithm>

namespace shoalrt {
namespace {

std::string describe(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == kAny ? "any" : std::to_string(size));
  }
  return "[" + text + "]";
}

}  // namespace

Tensor Call::input(int index, const char* name, const Shape& expected, int dtype) const {
  return checked(call_.inputs[index], name, expected, dtype);
}

Tensor checked(const shoalrt_tensor& tensor, const char* name, const Shape& expected, int dtype) {
  const auto refusal = [name](const std::string& wanted) {
    return Failure(SHOALRT_INVALID, name + (" must " + wanted));
  };
  if (dtype != SHOALRT_FLOAT32 && dtype != SHOALRT_FLOAT16) throw refusal("be float32 or float16");
  if (tensor.dtype != dtype) throw refusal(dtype == SHOALRT_FLOAT32 ? "be float32" : "be float16");

  const Shape shape(tensor.shape, tensor.shape + std::clamp(tensor.rank, 0, SHOALRT_MAX_RANK));
  const auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
  if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
    throw refusal("have the shape " + describe(expected) + ", not " + describe(shape));
  }
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 1) throw refusal("have a fixed, positive size on every axis");
    elements *= at_most(size, INT32_MAX, "the size of an axis");
    at_most(elements, INT32_MAX, "the number of elements in a tensor");
  }
  return {tensor.data, shape};
}

void require(bool condition, const char* otherwise) {
  if (!condition) throw Failure(SHOALRT_INVALID, otherwise);
}

int at_most(int64_t value, int64_t limit, const char* what) {
  if (value > limit) {
    throw Failure(SHOALRT_UNSUPPORTED, what + (" is " + std::to_string(value)) +
                                           ", but the kernel takes at most " +
                                           std::to_string(limit));
  }
  return static_cast<int>(value);
}

}  // namespace shoalrt
