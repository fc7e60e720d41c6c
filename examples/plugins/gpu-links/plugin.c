/* Keeps a request's GPUs on one fast link. Devices 0 to link_size - 1 share the first link, the
 * next link_size the second, and so on. */
#include <stdlib.h>

#include "berth.h"

typedef struct {
  size_t link_size;
} State;

typedef struct {
  size_t first; /* the first device of the link */
  size_t idle;  /* its idle devices, or 0 if no link has enough */
} Link;

/* Of the links with enough idle devices, the one with the fewest: that keeps whole links free. */
static Link tightest_link(const State *state, BerthI64Slice device_free, size_t needed) {
  Link best = {0, 0};
  for (size_t first = 0; first < device_free.len; first += state->link_size) {
    size_t idle = 0;
    for (size_t device = first; device < first + state->link_size && device < device_free.len; device++) {
      idle += device_free.ptr[device] == BERTH_WHOLE_DEVICE;
    }
    if (idle >= needed && (best.idle == 0 || idle < best.idle)) best = (Link){first, idle};
  }
  return best;
}

static size_t whole_devices(const BerthRequest *request) {
  return (size_t)(request->demand.ptr[BERTH_GPU] / BERTH_WHOLE_DEVICE);
}

static BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  double link_size = 4;
  start->host->config_number(start->host, berth_str("/link_size"), &link_size);
  State *state = malloc(sizeof *state);
  if (!state) return BERTH_FAILED;
  state->link_size = (size_t)link_size;
  *instance = state;
  return BERTH_OK;
}

static BerthStatus destroy(BerthInstance instance) {
  free(instance);
  return BERTH_OK;
}

static BerthStatus declare(BerthInstance instance, BerthDeclaration *declaration) {
  (void)instance;
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  declaration->key_count = 2;
  return BERTH_OK;
}

/* First the nodes that have one link for the request, then the fullest. */
static BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  size_t needed = whole_devices(batch->request);
  for (size_t i = 0; i < batch->nodes.len; i++) {
    if (!batch->fits[i]) continue;
    uint32_t node = batch->nodes.ptr[i];
    scores->keys[2 * i] = needed > 0 && tightest_link(instance, batch->cluster->device_free[node], needed).idle > 0;
    scores->keys[2 * i + 1] = -(double)batch->cluster->free[BERTH_GPU][node];
  }
  return BERTH_OK;
}

static BerthStatus choose_devices(BerthInstance instance, const BerthCluster *cluster,
                                  const BerthRequest *request, uint32_t node, uint32_t *devices,
                                  size_t count) {
  BerthI64Slice device_free = cluster->device_free[node];
  Link link = tightest_link(instance, device_free, count);
  /* For a share, or where no link has room, Berth's own choice stands. */
  if (whole_devices(request) == 0 || link.idle == 0) return BERTH_OK;
  for (size_t device = link.first, chosen = 0; chosen < count; device++) {
    if (device_free.ptr[device] == BERTH_WHOLE_DEVICE) devices[chosen++] = (uint32_t)device;
  }
  return BERTH_OK;
}

static const BerthPolicy policy = {
    .struct_size = sizeof policy,
    .score = score,
    .declare = declare,
    .choose_devices = choose_devices,
};

static const BerthPlugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = BERTH_ABI_MAJOR,
    .abi_minor = BERTH_ABI_MINOR,
    .kind = BERTH_KIND_POLICY,
    .name = BERTH_STR("gpu-links"),
    .version = BERTH_STR("1.0.0"),
    .description = BERTH_STR("Picks GPUs that share a link."),
    .config_schema = BERTH_STR(
        "{\"properties\": {\"link_size\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 1024,"
        " \"default\": 4, \"description\": \"How many neighbouring devices share a link.\"}}}"),
    .create = create,
    .destroy = destroy,
    .policy = &policy,
};

const BerthPlugin *berth_plugin(void) { return &plugin; }
