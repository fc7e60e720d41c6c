/* Both a policy and a queue policy. It logs what ABI 1.1 added, as the probe in Rust does. */
#include <stdio.h>

#include "berth.h"

#define SECOND 1000000
#define TEXT(text) (int)(text).len, (text).ptr
#define SAY(...) do { char line[200]; snprintf(line, sizeof line, __VA_ARGS__); host->log(host, BERTH_LOG_INFO, berth_str(line)); } while (0)

static const BerthHost *host;

static BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  host = start->host;
  return BERTH_OK;
}

static BerthStatus declare(BerthInstance instance, BerthDeclaration *declaration) {
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  declaration->shape_fields = BERTH_SHAPE_USER;
  return BERTH_OK;
}

static BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  for (size_t i = 0; i < batch->nodes.len; i++) scores->keys[i] = batch->cluster->free[BERTH_CPU][batch->nodes.ptr[i]];
  return BERTH_OK;
}

static BerthStatus ceiling(BerthInstance instance, const BerthRangeBatch *batch, BerthCeilings *ceilings) {
  for (size_t i = 0; i < batch->first_nodes.len; i++) {
    long long least = batch->least_free[3 * i + BERTH_CPU], most = batch->most_free[3 * i + BERTH_CPU];
    if (least == batch->cluster->capacity[BERTH_CPU][batch->first_nodes.ptr[i]])
      SAY("probe range %lld %lld %.*s", least, most, TEXT(batch->request->user));
    ceilings->ceiling[i] = most;
  }
  return BERTH_OK;
}

static BerthStatus placed(BerthInstance instance, const BerthCluster *cluster, const BerthPlacement *placement) {
  const BerthRequest *request = placement->request;
  char gang[24] = "none";
  if (request->gang) snprintf(gang, sizeof gang, "%zu", request->gang->size);
  SAY("probe placed %.*s %d %s %.*s %.*s", TEXT(request->user), (int)(request->estimate / SECOND), gang,
      TEXT(cluster->taints[placement->node].ptr[0].key), TEXT(*berth_label(cluster->annotations[placement->node], "note")));
  return BERTH_OK;
}

static BerthStatus rank(BerthInstance instance, const BerthJobBatch *batch, BerthRanks *ranks) {
  for (size_t i = 0; i < batch->jobs.len; i++) ranks->rank[i] = 0;
  return BERTH_OK;
}

static BerthStatus job_changed(BerthInstance instance, const BerthJobEvent *event) {
  const BerthJob *job = event->job;
  const char *kinds[] = {"Arrived", "Started", "Finished", "Evicted", "Withdrawn"};
  SAY("probe job %.*s %s %zu %d %d %d at %d", TEXT(job->name), kinds[event->kind], job->members.len,
      (int)job->demand.ptr[BERTH_CPU], (int)(job->estimate / SECOND), job->priority, (int)(event->cluster->now / SECOND));
  return BERTH_OK;
}

static const BerthPolicy policy = {.struct_size = sizeof policy, .score = score, .declare = declare, .placed = placed, .ceiling = ceiling};
static const BerthQueuePolicy queue_policy = {.struct_size = sizeof queue_policy, .rank = rank, .job_changed = job_changed};
static const BerthPlugin plugin = {
    .struct_size = sizeof plugin, .abi_major = BERTH_ABI_MAJOR, .abi_minor = BERTH_ABI_MINOR, .min_host_minor = 1,
    .kind = BERTH_KIND_POLICY, .name = BERTH_STR("frozen-probe"), .version = BERTH_STR("1.1.0"),
    .create = create, .policy = &policy, .queue_policy = &queue_policy};

const BerthPlugin *berth_plugin(void) { return &plugin; }
