#include <stdlib.h>

#include "berth.h"

/* One for each configured instance. Keep no state in globals: instances share them. */
typedef struct {
  double reserve;
} State;

static BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  const BerthHost *host = start->host;
  State *state = calloc(1, sizeof *state);
  if (!state) {
    host->fail(host, berth_str("out of memory"));
    return BERTH_FAILED;
  }
  host->config_number(host, berth_str("/reserve"), &state->reserve);
  *instance = state;
  return BERTH_OK;
}

static BerthStatus destroy(BerthInstance instance) {
  free(instance);
  return BERTH_OK;
}

/* Scores or refuses each node that the request fits on. The highest score wins. */
static BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  const State *state = instance;
  const int64_t *free_cpu = batch->cluster->free[BERTH_CPU];
  int64_t demand = batch->request->demand.ptr[BERTH_CPU];
  for (size_t i = 0; i < batch->nodes.len; i++) {
    if (!batch->fits[i]) continue;
    double cores_left = (double)(free_cpu[batch->nodes.ptr[i]] - demand) / 1000;
    scores->keys[i] = cores_left;
    scores->refused[i] = cores_left < state->reserve;
  }
  return BERTH_OK;
}

/* The score follows from the request's shape and the node, so Berth can keep it. If you come to read
 * more, such as the priority or a label of the request, say so here. The tests tell you when. */
static BerthStatus declare(BerthInstance instance, BerthDeclaration *declaration) {
  (void)instance;
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  return BERTH_OK;
}

static const BerthPolicy policy = {
    .struct_size = sizeof policy,
    .score = score,
    .declare = declare,
};

static const BerthPlugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = BERTH_ABI_MAJOR,
    .abi_minor = BERTH_ABI_MINOR,
    .kind = BERTH_KIND_POLICY,
    .name = BERTH_STR("{{name}}"),
    .version = BERTH_STR("0.1.0"),
    .description = BERTH_STR("Prefers the node with the most free CPU."),
    .config_schema = BERTH_STR(
        "{\"type\": \"object\", \"properties\": {\"reserve\": {\"type\": \"number\", \"default\": 0,"
        " \"description\": \"Cores to keep free on every node.\"}}}"),
    .create = create,
    .destroy = destroy,
    .policy = &policy,
};

const BerthPlugin *berth_plugin(void) { return &plugin; }
