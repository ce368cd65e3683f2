// The error that every check and launch throws, and that the C interface turns into a status.
#pragma once

#include <stdexcept>
#include <string>

#include "shoalrt_kernels.h"

namespace shoalrt {

struct Failure : std::runtime_error {
  Failure(shoalrt_status status, const std::string& why) : runtime_error(why), status(status) {}
  shoalrt_status status;
};

}  // namespace shoalrt
