/* The two Rust probes again, in C. KIND picks which. */
#include <inttypes.h>
#include <stdio.h>

#include "berth.h"

#define TEXT(text) (int)(text).len, (text).ptr
#define SAY(...)                                                  \
  do {                                                            \
    char line[256];                                               \
    snprintf(line, sizeof line, "probe " __VA_ARGS__);            \
    HOST->log(HOST, BERTH_LOG_INFO, berth_str(line));             \
  } while (0)
#define HOST ((const BerthHost *)instance)
#define I "%" PRId64

static BerthStatus create(const BerthStart *start, BerthInstance *made) {
  BerthInstance instance = *made = (void *)start->host;
  BerthStr word;
  double number;
  if (HOST->config_text(HOST, berth_str("/word"), &word) && HOST->config_number(HOST, berth_str("/number"), &number)) {
    SAY("start %.*s %.*s %g seed=%" PRIu64 " live=%u", TEXT(start->instance_name), TEXT(word), number, start->seed, start->mode);
    HOST->wake_at(HOST, INT64_MIN);
    if (HOST->config_len(HOST, berth_str("")) != 2 || !HOST->config_key(HOST, berth_str(""), 1, &word)) return BERTH_FAILED;
    if (!berth_str_equal(word, berth_str("number"))) return BERTH_FAILED;
  }
  return BERTH_OK;
}

static BerthStatus declare(BerthInstance instance, BerthDeclaration *declaration) {
  static const BerthStr keys[] = {BERTH_STR("team")};
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  declaration->key_count = 2;
  declaration->label_keys = (BerthStrSlice){keys, 1};
  return BERTH_OK;
}

static BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  const BerthStr *team = berth_label(batch->request->labels, "team");
  for (size_t i = 0; i < batch->nodes.len; i++) {
    uint32_t node = batch->consecutive ? batch->nodes.ptr[0] + (uint32_t)i : batch->nodes.ptr[i];
    if (!batch->fits[i]) continue;
    scores->refused[i] = !team || berth_str_equal(batch->cluster->name[node], berth_str("c"));
    scores->keys[scores->key_count * i] = 0;
    scores->keys[2 * i + 1] = (double)batch->cluster->free[BERTH_CPU][node];
  }
  return BERTH_OK;
}

static BerthStatus choose_devices(BerthInstance instance, const BerthCluster *cluster, const BerthRequest *request,
                                  uint32_t node, uint32_t *devices, size_t count) {
  devices[0] = 1;
  return BERTH_OK;
}

static BerthStatus explain_refusal(BerthInstance instance, const BerthCluster *cluster, const BerthRequest *request,
                                   uint32_t node, BerthStr *reason) {
  *reason = berth_str("not that one");
  return BERTH_OK;
}

static BerthStatus placed(BerthInstance instance, const BerthCluster *c, const BerthPlacement *placement) {
  const BerthRequest *r = placement->request;
  const int64_t *demand = r->demand.ptr;
  uint32_t n = placement->node;
  if (berth_demand(r, berth_resource(c, "fpga")) != 1 || c->state[n] != BERTH_NODE_RUNNING) return BERTH_FAILED;
  SAY("demand " I " " I " " I " " I " %.*s %.*s %.*s", demand[0], demand[1], demand[2], demand[3],
      TEXT(c->model_names.ptr[r->models.ptr[0]]), TEXT(*berth_label(r->selector, "zone")), TEXT(c->partition_names.ptr[r->partition]));
  SAY("request %" PRIu64 " %.*s %.*s %d " I " %.*s %.*s", r->id, TEXT(r->name), TEXT(r->queue), r->priority, r->arrival,
      TEXT(r->namespace_name), TEXT(r->owner));
  SAY("node %.*s %u %.*s %.*s %.*s %zu", TEXT(c->name[n]), c->name_order[n], TEXT(c->model_names.ptr[c->model[n]]),
      TEXT(c->partition_names.ptr[c->partition[n]]), TEXT(*berth_label(c->labels[n], "zone")), c->residents[n].len);
  SAY("room " I " " I " " I " " I " " I, c->capacity[BERTH_CPU][n], c->free[BERTH_MEMORY][n], c->free[3][n], c->device_free[n].ptr[1],
      c->largest[BERTH_CPU]);
  SAY("placed %u " I " " I " %zu", placement->devices.ptr[0], placement->since, c->now, c->node_count);
  HOST->record_metric(HOST, HOST->open_metric(HOST, BERTH_METRIC_COUNTER, berth_str("placements")), 1);
  HOST->drop_scores(HOST, (BerthU32Slice){&n, 1});
  return BERTH_OK;
}

static BerthStatus released(BerthInstance instance, const BerthCluster *cluster, const BerthRelease *release) {
  SAY("released %.*s %u", TEXT(release->placement->request->name), release->reason);
  return BERTH_OK;
}

static BerthStatus node_changed(BerthInstance instance, const BerthCluster *cluster, const BerthNodeChange *change) {
  SAY("changed %u %u %u " I, change->node, change->previous_state, change->state, change->time);
  return BERTH_OK;
}

static BerthStatus mix_changed(BerthInstance instance, const BerthCluster *cluster, const BerthMix *mix) {
  for (size_t i = 0; i < mix->shapes.len; i++) SAY("mix " I " %" PRIu64, mix->shapes.ptr[i]->demand.ptr[0], mix->counts[i]);
  return BERTH_OK;
}

static BerthStatus wake(BerthInstance instance, const BerthCluster *cluster) {
  SAY("wake " I, cluster->now);
  HOST->drop_all_scores(HOST);
  return BERTH_OK;
}

static BerthStatus report(BerthInstance instance, const BerthContext *context) {
  SAY("context %.*s %" PRIu64 " " I " %u", TEXT(context->application_id), context->iteration, context->cluster->now, context->outcome);
  for (size_t i = 0; i < context->decisions.len; i++) {
    const BerthDecision *d = context->decisions.ptr[i];
    SAY("decision %u %.*s %u %u %.*s %zu", d->kind + d->flags, TEXT(d->request->name), d->node, d->devices.ptr[0], TEXT(d->policy),
        d->plugin_sha256.len);
  }
  for (size_t i = 0; i < context->releases.len; i++) SAY("release %u", context->releases.ptr[i]->reason);
  for (size_t i = 0; i < context->node_changes.len; i++) SAY("change %u", context->node_changes.ptr[i]->state);
  return BERTH_OK;
}

/* By position, so that these also pin the order of the fields. */
static const BerthPolicy policy = {sizeof policy, score, declare, choose_devices, explain_refusal,
                                   placed, released, node_changed, mix_changed, wake};
static const BerthInterceptor interceptor = {sizeof interceptor, report, report, report, report};
static const BerthPlugin plugin = {
    sizeof plugin, 1, 0, 0, KIND, BERTH_STR("frozen-c"), BERTH_STR("1.0.0"), BERTH_STR(""),
    BERTH_STR("{\"properties\": {\"word\": {}, \"number\": {}}}"), create, NULL, &policy, &interceptor};

const BerthPlugin *berth_plugin(void) { return &plugin; }
