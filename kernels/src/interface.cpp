// The C interface: finds the operation, and lets no exception out.
#include <cstring>

#include "call.h"

namespace shoalrt {
namespace {

struct Operation {
  const char* op_type;
  int inputs, attributes;
  int maps;  // the first inputs. The rest are weights, which are read element by element
  Plan (*plan)(const Call&);
};

constexpr Operation kOperations[] = {
    {"AgentAttention", 5, 1, 3, plan_agent_attention},
    {"AggregatedAttention", 9, 0, 3, plan_aggregated_attention},
    {"AxialPool", 1, 0, 1, plan_axial_pool},
    {"GemsPool", 2, 0, 1, plan_gems_pool},
};

thread_local std::string last_error;

const Operation& find_operation(const shoalrt_call& call) {
  for (const Operation& operation : kOperations) {
    if (std::strcmp(operation.op_type, call.op_type) != 0) continue;
    if (call.input_count != operation.inputs || call.attribute_count != operation.attributes) {
      throw Failure(SHOALRT_INVALID, "expected " + std::to_string(operation.inputs) +
                                         " input(s) and " + std::to_string(operation.attributes) +
                                         " attribute(s), not " + std::to_string(call.input_count) +
                                         " and " + std::to_string(call.attribute_count));
    }
    return operation;
  }
  throw Failure(SHOALRT_INVALID, "there is no such kernel");
}

void require_address(const void* pointer, const std::string& name,
                     int alignment = SHOALRT_ALIGNMENT) {
  if (!pointer || reinterpret_cast<uintptr_t>(pointer) % alignment != 0) {
    throw Failure(SHOALRT_INVALID, name + " must have a non-null address that is a multiple of " +
                                       std::to_string(alignment));
  }
}

template <class Action>
shoalrt_status with_plan(const shoalrt_call& call, Action action) {
  try {
    action(find_operation(call).plan(Call(call)));
    return SHOALRT_OK;
  } catch (const std::exception& error) {
    last_error = std::string(call.op_type) + ": " + error.what() + ".";
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return failure ? failure->status : SHOALRT_FAILED;
  }
}

}  // namespace
}  // namespace shoalrt

using namespace shoalrt;

int32_t shoalrt_interface_version(void) { return SHOALRT_INTERFACE_VERSION; }

int32_t shoalrt_runs_on_gpu(void) { return SHOALRT_ON_GPU; }

shoalrt_status shoalrt_workspace_bytes(const shoalrt_call* call, size_t* bytes) {
  return with_plan(*call, [&](const Plan& plan) { *bytes = plan.workspace_bytes; });
}

shoalrt_status shoalrt_launch(const shoalrt_call* call, const shoalrt_tensor* output,
                              void* workspace, void* stream) {
  return with_plan(*call, [&](const Plan& plan) {
    checked(*output, "the output", plan.output, Call(*call).dtype());
    const int maps = find_operation(*call).maps;
    for (int i = 0; i < call->input_count; ++i) {
      const int element = call->inputs[i].dtype == SHOALRT_FLOAT16 ? 2 : 4;
      require_address(call->inputs[i].data, "input " + std::to_string(i),
                      i < maps ? SHOALRT_ALIGNMENT : element);
    }
    require_address(output->data, "the output");
    if (plan.workspace_bytes) require_address(workspace, "the workspace");
    plan.launch(output->data, workspace, stream);
  });
}

const char* shoalrt_last_error(void) { return last_error.c_str(); }
