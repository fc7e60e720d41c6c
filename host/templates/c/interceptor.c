#include <stdio.h>
#include <stdlib.h>

#include "berth.h"

/* One for each configured instance. Keep no state in globals: instances share them. */
typedef struct {
  const BerthHost *host;
  double cores;
  size_t placed;
} State;

static BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  const BerthHost *host = start->host;
  State *state = calloc(1, sizeof *state);
  if (!state) {
    host->fail(host, berth_str("out of memory"));
    return BERTH_FAILED;
  }
  state->host = host;
  host->config_number(host, berth_str("/cores"), &state->cores);
  *instance = state;
  return BERTH_OK;
}

static BerthStatus destroy(BerthInstance instance) {
  free(instance);
  return BERTH_OK;
}

static BerthStatus post_iteration(BerthInstance instance, const BerthContext *context) {
  State *state = instance;
  for (size_t i = 0; i < context->decisions.len; i++) {
    const BerthDecision *decision = context->decisions.ptr[i];
    if (decision->kind != BERTH_DECISION_PLACED || decision->flags & BERTH_DECIDED_BY_SHADOW) continue;
    state->placed += (double)decision->request->demand.ptr[BERTH_CPU] / 1000 >= state->cores;
  }
  return BERTH_OK;
}

static BerthStatus post_application(BerthInstance instance, const BerthContext *context) {
  (void)context;
  const State *state = instance;
  char line[64];
  snprintf(line, sizeof line, "%zu large requests were placed", state->placed);
  state->host->log(state->host, BERTH_LOG_INFO, berth_str(line));
  return BERTH_OK;
}

static const BerthInterceptor interceptor = {
    .struct_size = sizeof interceptor,
    .post_iteration = post_iteration,
    .post_application = post_application,
};

static const BerthPlugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = BERTH_ABI_MAJOR,
    .abi_minor = BERTH_ABI_MINOR,
    .kind = BERTH_KIND_INTERCEPTOR,
    .name = BERTH_STR("{{name}}"),
    .version = BERTH_STR("0.1.0"),
    .description = BERTH_STR("Counts the placements of large requests."),
    .config_schema = BERTH_STR(
        "{\"type\": \"object\", \"properties\": {\"cores\": {\"type\": \"number\", \"default\": 0,"
        " \"description\": \"The fewest cores that make a request large.\"}}}"),
    .create = create,
    .destroy = destroy,
    .interceptor = &interceptor,
};

const BerthPlugin *berth_plugin(void) { return &plugin; }
