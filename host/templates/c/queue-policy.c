#include "berth.h"

/* The highest goes first. Berth reserves for the head, and backfills behind it. */
static BerthStatus rank(BerthInstance instance, const BerthJobBatch *batch, BerthRanks *ranks) {
  (void)instance;
  for (size_t i = 0; i < batch->jobs.len; i++) {
    BerthTime estimate = batch->jobs.ptr[i]->estimate;
    ranks->rank[i] = -(double)(estimate > 0 ? estimate : BERTH_NEVER);
  }
  return BERTH_OK;
}

static const BerthQueuePolicy queue_policy = {
    .struct_size = sizeof queue_policy,
    .rank = rank,
};

static const BerthPlugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = BERTH_ABI_MAJOR,
    .abi_minor = BERTH_ABI_MINOR,
    .min_host_minor = 1,
    .kind = BERTH_KIND_QUEUE_POLICY,
    .name = BERTH_STR("{{name}}"),
    .version = BERTH_STR("0.1.0"),
    .description = BERTH_STR("Starts the job with the shortest estimate first."),
    .queue_policy = &queue_policy,
};

const BerthPlugin *berth_plugin(void) { return &plugin; }
