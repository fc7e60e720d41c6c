/*
 * A bench for the unit tests of a plugin in C. Link the plugin's source into a test that includes this.
 *
 *   BerthBench *bench = berth_bench_new((BerthTestStart){.config = {{"/reserve", "2"}}});
 *   berth_bench_add(bench, (BerthTestNode){.name = "a", .cores = 8, .labels = {{"rack", "r1"}}});
 *   const char *node = berth_bench_place(bench, (BerthTestRequest){.name = "job", .cores = 4});
 *
 * A field that is left out is zero or empty. A request fits a node by its amounts, models, selector and
 * partition, and tolerates every taint. A hook that fails ends the test with its message. So does a
 * policy whose score follows a field that it did not declare. Nothing is freed, which a test can afford.
 *
 * For Berth's plugin ABI, version 1.1. `berth plugin upgrade` refreshes a project's copy.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef BERTH_BENCH_H
#define BERTH_BENCH_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "berth.h"

/* The most entries of a list in a description, and the most nodes, requests and names of a bench. */
#define BERTH_TEST_LIST 32
#define BERTH_BENCH_MOST 256

typedef struct {
  const char *key, *value;
} BerthTestPair;

typedef struct {
  const char *name;
  int64_t amount;
} BerthTestAmount;

typedef struct {
  const char *key, *value;
  uint32_t effect;
} BerthTestTaint;

typedef struct {
  /* Each is a JSON Pointer and its value, such as {"/weights/cpu", "2"} or {"/zones/0", "west"}. */
  BerthTestPair config[BERTH_TEST_LIST];
  /* By default "{}", "test", "." and "data". */
  const char *config_json, *instance_name, *config_dir, *data_dir;
  uint64_t seed;
  int is_live;
} BerthTestStart;

typedef struct {
  const char *name, *model, *partition;
  double cores, memory_gib, gpus;
  BerthTestAmount resources[BERTH_TEST_LIST];
  BerthTestPair labels[BERTH_TEST_LIST], annotations[BERTH_TEST_LIST];
  BerthTestTaint taints[BERTH_TEST_LIST];
} BerthTestNode;

typedef struct {
  const char *name, *partition, *queue, *namespace_name, *owner, *user;
  double cores, memory_gib, gpus;
  BerthTestAmount resources[BERTH_TEST_LIST];
  const char *models[BERTH_TEST_LIST];
  BerthTestPair selector[BERTH_TEST_LIST], labels[BERTH_TEST_LIST];
  int32_t priority;
  /* By default it gets the next id, and arrives now. An estimate of INFINITY is NEVER. */
  uint64_t id;
  double arrival_seconds, estimate_seconds;
  /* With a `count` above 1 it is in a gang of so many, which by default has its own name. */
  size_t count;
  const char *gang, *within;
} BerthTestRequest;

typedef struct {
  BerthStr names[BERTH_BENCH_MOST];
  size_t len;
} BerthBenchNames;

/* A test can read `instance`, `cluster`, `wake_at` and `last_log`. */
typedef struct {
  /* It comes first, so that its address is also the bench's. */
  BerthHost host;
  BerthInstance instance;
  BerthCluster cluster;
  /* The last wish for a wake-up, and the last line that was logged. */
  BerthTime wake_at;
  const char *last_log;

  const BerthPlugin *plugin;
  BerthPolicy policy;
  BerthQueuePolicy queue_policy;
  BerthInterceptor interceptor;
  BerthTestStart start;
  BerthDeclaration declared;
  const char *error;
  uint64_t requests, iterations;
  BerthBenchNames resources, models, partitions, label_keys;
  int64_t *capacity[BERTH_BENCH_MOST], *free[BERTH_BENCH_MOST], largest[BERTH_BENCH_MOST];
  double total[BERTH_BENCH_MOST];
  uint32_t model[BERTH_BENCH_MOST], partition[BERTH_BENCH_MOST], state[BERTH_BENCH_MOST];
  uint32_t name_order[BERTH_BENCH_MOST];
  BerthStr name[BERTH_BENCH_MOST];
  BerthI64Slice device_free[BERTH_BENCH_MOST];
  BerthLabelSlice labels[BERTH_BENCH_MOST], annotations[BERTH_BENCH_MOST];
  BerthTaintSlice taints[BERTH_BENCH_MOST];
  BerthPlacementSlice residents[BERTH_BENCH_MOST];
  const BerthRequest *waiting[BERTH_BENCH_MOST];
  const BerthJob *jobs[BERTH_BENCH_MOST];
  BerthGroupRank groups[BERTH_BENCH_MOST];
  size_t group_count;
} BerthBench;

/* The bench's own parts. Its interface starts at berth_bench_new. */

static inline void berth_bench__expect(int holds, const char *what, const char *detail) {
  if (holds) return;
  fprintf(stderr, "berth_bench: %s%s\n", what, detail ? detail : "");
  exit(1);
}

static inline void *berth_bench__zeros(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  berth_bench__expect(memory != NULL, "out of memory", "");
  return memory;
}

#define BERTH_BENCH__NEW(type, count) ((type *)berth_bench__zeros((count), sizeof(type)))
#define BERTH_BENCH__CALL(bench, hook, ...) \
  berth_bench__check((bench), #hook " failed: ", (bench)->hook ? (bench)->hook(__VA_ARGS__) : BERTH_UNUSED)

static inline int berth_bench__check(const BerthBench *bench, const char *what, BerthStatus status) {
  berth_bench__expect(status == BERTH_OK || status == BERTH_UNUSED, what, bench->error);
  return status == BERTH_OK;
}

/* The copy ends in a NUL. */
static inline BerthStr berth_bench__copy(BerthStr text) {
  char *copy = BERTH_BENCH__NEW(char, text.len);
  if (text.len) memcpy(copy, text.ptr, text.len);
  return (BerthStr){copy, text.len};
}

static inline BerthStr berth_bench__text(const char *text, const char *otherwise) {
  return berth_bench__copy(berth_str(text ? text : otherwise));
}

static inline uint32_t berth_bench__id(BerthBenchNames *known, const char *name) {
  BerthStr text = berth_bench__text(name, "");
  uint32_t id = 0;
  while (id < known->len && !berth_str_equal(known->names[id], text)) id++;
  berth_bench__expect(id < BERTH_BENCH_MOST, "there are too many names", "");
  if (id == known->len) known->names[known->len++] = text;
  return id;
}

static inline int berth_bench__by_key(const void *a, const void *b) {
  return strcmp(((const BerthLabel *)a)->key.ptr, ((const BerthLabel *)b)->key.ptr);
}

static inline int berth_bench__ascending(const void *a, const void *b) {
  return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

static inline BerthLabelSlice berth_bench__labels(const BerthTestPair *pairs) {
  BerthLabel *labels = BERTH_BENCH__NEW(BerthLabel, BERTH_TEST_LIST);
  size_t len = 0;
  for (; len < BERTH_TEST_LIST && pairs[len].key; len++) {
    labels[len].key = berth_bench__text(pairs[len].key, "");
    labels[len].value = berth_bench__text(pairs[len].value, "");
  }
  qsort(labels, len, sizeof *labels, berth_bench__by_key);
  return (BerthLabelSlice){labels, len};
}

static inline BerthI64Slice berth_bench__amounts(BerthBench *bench, double cores, double memory_gib,
                                                 double gpus, const BerthTestAmount *named) {
  int64_t *amounts = BERTH_BENCH__NEW(int64_t, BERTH_BENCH_MOST);
  amounts[BERTH_CPU] = llround(cores * 1000);
  amounts[BERTH_MEMORY] = llround(memory_gib * (1 << 30));
  amounts[BERTH_GPU] = llround(gpus * BERTH_WHOLE_DEVICE);
  for (size_t i = 0; i < BERTH_TEST_LIST && named[i].name; i++) {
    amounts[berth_bench__id(&bench->resources, named[i].name)] = named[i].amount;
  }
  return (BerthI64Slice){amounts, bench->resources.len};
}

/* Brings up to date what follows from the nodes and the names. */
static inline void berth_bench__refresh(BerthBench *bench) {
  BerthCluster *cluster = &bench->cluster;
  cluster->resource_names = (BerthStrSlice){bench->resources.names, bench->resources.len};
  cluster->model_names = (BerthStrSlice){bench->models.names, bench->models.len};
  cluster->partition_names = (BerthStrSlice){bench->partitions.names, bench->partitions.len};
  for (size_t resource = 0; resource < bench->resources.len; resource++) {
    bench->total[resource] = 0;
    bench->largest[resource] = 0;
    for (size_t node = 0; node < cluster->node_count; node++) {
      int is_gone = bench->state[node] == BERTH_NODE_ABSENT || bench->state[node] == BERTH_NODE_LOST;
      int64_t capacity = is_gone ? 0 : bench->capacity[resource][node];
      bench->total[resource] += (double)capacity;
      if (capacity > bench->largest[resource]) bench->largest[resource] = capacity;
    }
  }
}

static inline BerthRequest *berth_bench__request(BerthBench *bench, const BerthTestRequest *test) {
  BerthRequest *request = BERTH_BENCH__NEW(BerthRequest, 1);
  uint32_t *models = BERTH_BENCH__NEW(uint32_t, BERTH_TEST_LIST);
  size_t count = 0;
  for (; count < BERTH_TEST_LIST && test->models[count]; count++) {
    models[count] = berth_bench__id(&bench->models, test->models[count]);
  }
  qsort(models, count, sizeof *models, berth_bench__ascending);
  request->struct_size = sizeof *request;
  request->demand = berth_bench__amounts(bench, test->cores, test->memory_gib, test->gpus, test->resources);
  request->models = (BerthU32Slice){models, count};
  request->selector = berth_bench__labels(test->selector);
  request->labels = berth_bench__labels(test->labels);
  request->partition = berth_bench__id(&bench->partitions, test->partition);
  request->priority = test->priority;
  request->id = test->id ? test->id : ++bench->requests;
  request->arrival = test->arrival_seconds ? llround(test->arrival_seconds * 1e6) : bench->cluster.now;
  request->name = berth_bench__text(test->name, "");
  request->queue = berth_bench__text(test->queue, "");
  request->namespace_name = berth_bench__text(test->namespace_name, "");
  request->owner = berth_bench__text(test->owner, "");
  request->user = berth_bench__text(test->user, "");
  request->estimate = isinf(test->estimate_seconds) ? BERTH_NEVER : llround(test->estimate_seconds * 1e6);
  if (test->count > 1) {
    BerthGang *gang = BERTH_BENCH__NEW(BerthGang, 1);
    *gang = (BerthGang){sizeof *gang, request->id, berth_bench__text(test->gang, request->name.ptr),
                        test->count, berth_bench__text(test->within, "")};
    request->gang = gang;
  }
  berth_bench__refresh(bench);
  return request;
}

static inline uint32_t berth_bench__node(const BerthBench *bench, const char *name) {
  uint32_t node = 0;
  while (node < bench->cluster.node_count && strcmp(bench->name[node].ptr, name) != 0) node++;
  berth_bench__expect(node < bench->cluster.node_count, "there is no node ", name);
  return node;
}

static inline void berth_bench__log(const BerthHost *host, uint32_t level, BerthStr message) {
  (void)level;
  ((BerthBench *)host)->last_log = berth_bench__copy(message).ptr;
}

static inline void berth_bench__fail(const BerthHost *host, BerthStr message) {
  ((BerthBench *)host)->error = berth_bench__copy(message).ptr;
}

static inline void berth_bench__reject(const BerthHost *host, BerthStr pointer, BerthStr message) {
  (void)pointer;
  berth_bench__fail(host, message);
}

static inline uint32_t berth_bench__config_text(const BerthHost *host, BerthStr pointer, BerthStr *value) {
  const BerthTestPair *config = ((const BerthBench *)host)->start.config;
  for (size_t i = 0; i < BERTH_TEST_LIST && config[i].key; i++) {
    if (!berth_str_equal(berth_str(config[i].key), pointer)) continue;
    *value = berth_str(config[i].value);
    return 1;
  }
  return 0;
}

static inline uint32_t berth_bench__config_number(const BerthHost *host, BerthStr pointer, double *value) {
  BerthStr text;
  if (!berth_bench__config_text(host, pointer, &text)) return 0;
  char *end;
  int is_true = strcmp(text.ptr, "true") == 0, is_switch = is_true || strcmp(text.ptr, "false") == 0;
  double number = strtod(text.ptr, &end);
  if (!is_switch && (*end || end == text.ptr)) return 0;
  *value = is_switch ? is_true : number;
  return 1;
}

/* The keys of the table or list at a pointer. */
static inline BerthBenchNames berth_bench__keys(const BerthHost *host, BerthStr pointer) {
  const BerthTestPair *config = ((const BerthBench *)host)->start.config;
  BerthBenchNames keys = {.len = 0};
  for (size_t i = 0; i < BERTH_TEST_LIST && config[i].key; i++) {
    const char *path = config[i].key;
    if ((pointer.len && strncmp(path, pointer.ptr, pointer.len) != 0) || path[pointer.len] != '/') continue;
    path += pointer.len + 1;
    berth_bench__id(&keys, berth_bench__copy((BerthStr){path, strcspn(path, "/")}).ptr);
  }
  return keys;
}

static inline size_t berth_bench__config_len(const BerthHost *host, BerthStr pointer) {
  return berth_bench__keys(host, pointer).len;
}

static inline uint32_t berth_bench__config_key(const BerthHost *host, BerthStr pointer, size_t index,
                                               BerthStr *key) {
  BerthBenchNames keys = berth_bench__keys(host, pointer);
  if (index < keys.len) *key = keys.names[index];
  return index < keys.len;
}

static inline void berth_bench__wake_at(const BerthHost *host, BerthTime time) {
  ((BerthBench *)host)->wake_at = time;
}

static inline void berth_bench__rank_group(const BerthHost *host, const BerthGroupRank *rank) {
  BerthBench *bench = (BerthBench *)host;
  size_t i = 0;
  while (i < bench->group_count && bench->groups[i].group != rank->group) i++;
  berth_bench__expect(i < BERTH_BENCH_MOST, "there are too many groups", "");
  bench->groups[i] = *rank;
  bench->group_count += i == bench->group_count;
}

/* The bench keeps no metric, score or rank, so these callbacks have nothing to do. */
static inline uint32_t berth_bench__open_metric(const BerthHost *host, uint32_t kind, BerthStr name) {
  return (void)host, (void)kind, (void)name, 1;
}
static inline void berth_bench__record(const BerthHost *host, uint32_t metric, double value) {
  (void)host, (void)metric, (void)value;
}
static inline void berth_bench__drop(const BerthHost *host, BerthU32Slice nodes) { (void)host, (void)nodes; }
static inline void berth_bench__rerank(const BerthHost *host, BerthU64Slice jobs) { (void)host, (void)jobs; }
static inline void berth_bench__nothing(const BerthHost *host) { (void)host; }

/* All that `score` is given. */
typedef struct {
  BerthRequest request;
  BerthCluster cluster;
} BerthBenchView;

typedef struct {
  double keys[BERTH_MAX_KEYS];
  uint8_t refused;
} BerthBenchScore;

static inline BerthBenchScore berth_bench__ask(BerthBench *bench, const BerthBenchView *view, uint32_t node) {
  BerthBenchScore score = {{0}, 0};
  const uint8_t fits = 1;
  BerthBatch batch = {.struct_size = sizeof batch, .cluster = &view->cluster, .request = &view->request,
                      .nodes = {&node, 1}, .consecutive = 1, .fits = &fits};
  BerthScores scores = {sizeof scores, bench->declared.key_count, score.keys, &score.refused};
  for (size_t k = 0; k < scores.key_count; k++) score.keys[k] = NAN;
  berth_bench__expect(BERTH_BENCH__CALL(bench, policy.score, bench->instance, &batch, &scores),
                      "the plugin has no `score`", "");
  for (size_t k = 0; k < scores.key_count; k++) {
    if (score.refused) score.keys[k] = 0;
    berth_bench__expect(isfinite(score.keys[k]), "a score is not finite, on node ", bench->name[node].ptr);
  }
  return score;
}

static inline void berth_bench__expect_alike(BerthBench *bench, const BerthBenchView *view, uint32_t node,
                                             BerthBenchScore usual, const char *field) {
  BerthBenchScore score = berth_bench__ask(bench, view, node);
  berth_bench__expect(score.refused == usual.refused && !memcmp(score.keys, usual.keys, sizeof score.keys),
                      "`score` reads what the policy did not declare, and a run would show as zero: ", field);
}

/* Scores as a run does. Then it shows the policy each hidden field in turn, as the test has it and with
 * made-up values, none of which may change the score. */
static inline BerthBenchScore berth_bench__score(BerthBench *bench, const BerthRequest *request, uint32_t node) {
  static const int64_t nothing[3] = {0, 0, 0};
  static const BerthGang gang = {sizeof gang, 7, BERTH_STR("gang"), 4, BERTH_STR("zone")};
  const BerthBenchView whole = {*request, bench->cluster};
  int sees_shape = bench->declared.depends_on == BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  if (!sees_shape && bench->declared.depends_on != BERTH_DEPENDS_ON_NODE) {
    return berth_bench__ask(bench, &whole, node);
  }
  BerthBenchView made_up = whole, shown = whole;
  made_up.request.priority = 2000000000;
  made_up.request.id = 12345;
  made_up.request.arrival = made_up.request.estimate = made_up.cluster.now = 45296000000;
  made_up.request.name = made_up.request.queue = made_up.request.namespace_name = berth_str("made-up");
  made_up.request.owner = made_up.request.user = berth_str("made-up");
  made_up.request.gang = &gang;
  made_up.cluster.waiting = (BerthRequestSlice){&request, 1};

  uint64_t bits = sees_shape ? bench->declared.shape_fields : 0;
#define BERTH_BENCH__FIELD(field, is_shown) \
  {#field, offsetof(BerthBenchView, field), sizeof whole.field, (is_shown) != 0}
  const struct {
    const char *name;
    size_t offset, size;
    int is_shown;
  } fields[] = {
      BERTH_BENCH__FIELD(request.demand, sees_shape),
      BERTH_BENCH__FIELD(request.models, sees_shape),
      BERTH_BENCH__FIELD(request.selector, sees_shape),
      BERTH_BENCH__FIELD(request.partition, sees_shape),
      BERTH_BENCH__FIELD(request.priority, bits & BERTH_SHAPE_PRIORITY),
      BERTH_BENCH__FIELD(request.queue, bits & BERTH_SHAPE_QUEUE),
      BERTH_BENCH__FIELD(request.namespace_name, bits & BERTH_SHAPE_NAMESPACE),
      BERTH_BENCH__FIELD(request.user, bits & BERTH_SHAPE_USER),
      BERTH_BENCH__FIELD(request.id, 0),
      BERTH_BENCH__FIELD(request.arrival, 0),
      BERTH_BENCH__FIELD(request.name, 0),
      BERTH_BENCH__FIELD(request.owner, 0),
      BERTH_BENCH__FIELD(request.estimate, 0),
      BERTH_BENCH__FIELD(request.gang, 0),
      BERTH_BENCH__FIELD(cluster.now, 0),
      BERTH_BENCH__FIELD(cluster.total, 0),
      BERTH_BENCH__FIELD(cluster.waiting, 0),
  };
  const size_t count = sizeof fields / sizeof *fields;
  for (size_t i = 0; i < count; i++) {
    if (!fields[i].is_shown) memset((char *)&shown + fields[i].offset, 0, fields[i].size);
  }
  if (!sees_shape) shown.request.demand = (BerthI64Slice){nothing, 3};
  BerthLabel labels[BERTH_TEST_LIST + 1];
  shown.request.labels = (BerthLabelSlice){labels, 0};
  for (size_t i = 0; sees_shape && i < request->labels.len; i++) {
    for (size_t k = 0; k < bench->label_keys.len; k++) {
      if (!berth_str_equal(bench->label_keys.names[k], request->labels.ptr[i].key)) continue;
      labels[shown.request.labels.len++] = request->labels.ptr[i];
    }
  }

  BerthBenchScore score = berth_bench__ask(bench, &shown, node);
  for (size_t i = 0; i < 2 * count; i++) {
    if (fields[i / 2].is_shown) continue;
    BerthBenchView more = shown;
    const char *from = (const char *)(i % 2 ? &made_up : &whole);
    memcpy((char *)&more + fields[i / 2].offset, from + fields[i / 2].offset, fields[i / 2].size);
    berth_bench__expect_alike(bench, &more, node, score, fields[i / 2].name);
  }
  for (size_t i = 0; i < request->labels.len; i++) {
    BerthLabel label = request->labels.ptr[i], with_it[BERTH_TEST_LIST + 1];
    if (berth_label(shown.request.labels, label.key.ptr)) continue;
    BerthBenchView more = shown;
    memcpy(with_it, labels, shown.request.labels.len * sizeof *labels);
    with_it[more.request.labels.len++] = label;
    qsort(with_it, more.request.labels.len, sizeof *with_it, berth_bench__by_key);
    more.request.labels.ptr = with_it;
    char field[128];
    snprintf(field, sizeof field, "the label %s", label.key.ptr);
    berth_bench__expect_alike(bench, &more, node, score, field);
  }
  return score;
}

static inline int64_t berth_bench__per_device(const BerthRequest *request) {
  int64_t gpu = request->demand.ptr[BERTH_GPU];
  return gpu < BERTH_WHOLE_DEVICE ? gpu : BERTH_WHOLE_DEVICE;
}

/* Whether the request fits the node. If so, `devices` gets the fullest that have room. */
static inline int berth_bench__fits(const BerthBench *bench, const BerthRequest *request, uint32_t node,
                                    BerthU32Slice *devices) {
  int fits = bench->state[node] == BERTH_NODE_RUNNING && bench->partition[node] == request->partition;
  for (size_t i = 0; i < request->demand.len; i++) fits &= request->demand.ptr[i] <= bench->free[i][node];
  int has_model = request->models.len == 0;
  for (size_t i = 0; i < request->models.len; i++) has_model |= request->models.ptr[i] == bench->model[node];
  for (size_t i = 0; i < request->selector.len; i++) {
    const BerthStr *value = berth_label(bench->labels[node], request->selector.ptr[i].key.ptr);
    fits &= value && berth_str_equal(*value, request->selector.ptr[i].value);
  }
  if (!fits || !has_model) return 0;
  BerthI64Slice room = bench->device_free[node];
  size_t wanted = (size_t)(request->demand.ptr[BERTH_GPU] + BERTH_WHOLE_DEVICE - 1) / BERTH_WHOLE_DEVICE;
  uint32_t *chosen = BERTH_BENCH__NEW(uint32_t, wanted);
  *devices = (BerthU32Slice){chosen, 0};
  for (int64_t left = berth_bench__per_device(request); left <= BERTH_WHOLE_DEVICE; left++) {
    for (uint32_t i = 0; i < room.len && devices->len < wanted; i++) {
      if (room.ptr[i] == left) chosen[devices->len++] = i;
    }
  }
  return devices->len == wanted;
}

static inline void berth_bench__charge(BerthBench *bench, const BerthPlacement *placement, int64_t sign) {
  const BerthRequest *request = placement->request;
  BerthI64Slice room = bench->device_free[placement->node];
  for (size_t i = 0; i < request->demand.len; i++) bench->free[i][placement->node] -= sign * request->demand.ptr[i];
  for (size_t i = 0; i < placement->devices.len; i++) {
    uint32_t device = placement->devices.ptr[i];
    berth_bench__expect(device < room.len, "a device was chosen that the node lacks", "");
    ((int64_t *)room.ptr)[device] -= sign * berth_bench__per_device(request);
    berth_bench__expect(room.ptr[device] >= 0, "a device was chosen that is too full", "");
  }
}

static inline BerthContext berth_bench__context(const BerthBench *bench) {
  return (BerthContext){.struct_size = sizeof(BerthContext), .application_id = BERTH_STR("test"),
                        .iteration = bench->iterations, .cluster = &bench->cluster};
}

static inline BerthContext berth_bench__begin_iteration(BerthBench *bench) {
  bench->iterations++;
  BerthContext context = berth_bench__context(bench);
  BERTH_BENCH__CALL(bench, interceptor.pre_iteration, bench->instance, &context);
  return context;
}

/* Makes an instance of the plugin that is linked in. */
static inline BerthBench *berth_bench_new(BerthTestStart test) {
  BerthBench *bench = BERTH_BENCH__NEW(BerthBench, 1);
  const BerthPlugin *plugin = bench->plugin = berth_plugin();
  if (plugin->policy) bench->policy = *plugin->policy;
  if (plugin->queue_policy) bench->queue_policy = *plugin->queue_policy;
  if (plugin->interceptor) bench->interceptor = *plugin->interceptor;
  bench->start = test;
  bench->last_log = "";
  bench->host = (BerthHost){
      sizeof bench->host, BERTH_ABI_MAJOR, BERTH_ABI_MINOR, berth_bench__log, berth_bench__fail,
      berth_bench__reject, berth_bench__config_number, berth_bench__config_text, berth_bench__config_len,
      berth_bench__config_key, berth_bench__open_metric, berth_bench__record, berth_bench__wake_at,
      berth_bench__drop, berth_bench__nothing, berth_bench__nothing, berth_bench__rerank,
      berth_bench__nothing, berth_bench__rank_group};
  bench->cluster = (BerthCluster){
      .struct_size = sizeof bench->cluster, .largest = bench->largest,
      .capacity = (const int64_t *const *)bench->capacity, .free = (const int64_t *const *)bench->free,
      .device_free = bench->device_free, .model = bench->model, .partition = bench->partition,
      .state = bench->state, .name = bench->name, .name_order = bench->name_order, .labels = bench->labels,
      .residents = bench->residents, .taints = bench->taints, .annotations = bench->annotations,
      .total = bench->total, .waiting = {bench->waiting, 0}};
  for (size_t i = 0; i < BERTH_BENCH_MOST; i++) {
    bench->capacity[i] = BERTH_BENCH__NEW(int64_t, BERTH_BENCH_MOST);
    bench->free[i] = BERTH_BENCH__NEW(int64_t, BERTH_BENCH_MOST);
  }
  bench->resources = (BerthBenchNames){{BERTH_STR("cpu"), BERTH_STR("memory"), BERTH_STR("gpu")}, 3};
  bench->models = bench->partitions = (BerthBenchNames){{BERTH_STR("")}, 1};
  berth_bench__refresh(bench);

  BerthStart start = {sizeof start, &bench->host, berth_bench__text(test.instance_name, "test"),
                      berth_bench__text(test.config_json, "{}"), berth_bench__text(test.config_dir, "."),
                      berth_bench__text(test.data_dir, "data"), test.seed,
                      test.is_live ? BERTH_MODE_LIVE : BERTH_MODE_REPLAY, BERTH_LOG_TRACE};
  BERTH_BENCH__CALL(bench, plugin->create, &start, &bench->instance);
  BerthDeclaration declared = {.struct_size = sizeof declared, .key_count = 1};
  bench->declared = declared;
  if (BERTH_BENCH__CALL(bench, policy.declare, bench->instance, &declared)) bench->declared = declared;
  berth_bench__expect(bench->declared.key_count - 1 < BERTH_MAX_KEYS, "a score has 1 to 16 keys", "");
  for (size_t i = 0; i < bench->declared.label_keys.len; i++) {
    berth_bench__id(&bench->label_keys, berth_bench__copy(declared.label_keys.ptr[i]).ptr);
  }
  BerthContext context = berth_bench__context(bench);
  BERTH_BENCH__CALL(bench, interceptor.pre_application, bench->instance, &context);
  return bench;
}

/* Gives a node one of the BERTH_NODE_ states, and calls `node_changed`. */
static inline void berth_bench_set_state(BerthBench *bench, const char *name, uint32_t state) {
  uint32_t node = berth_bench__node(bench, name);
  BerthNodeChange change = {sizeof change, node, bench->state[node], state, bench->cluster.now};
  bench->state[node] = state;
  berth_bench__refresh(bench);
  BERTH_BENCH__CALL(bench, policy.node_changed, bench->instance, &bench->cluster, &change);
}

/* Adds a running node. */
static inline void berth_bench_add(BerthBench *bench, BerthTestNode test) {
  size_t node = bench->cluster.node_count++;
  berth_bench__expect(node < BERTH_BENCH_MOST, "there are too many nodes", "");
  BerthI64Slice capacity = berth_bench__amounts(bench, test.cores, test.memory_gib, test.gpus, test.resources);
  for (size_t i = 0; i < capacity.len; i++) bench->capacity[i][node] = bench->free[i][node] = capacity.ptr[i];
  size_t device_count = (size_t)(capacity.ptr[BERTH_GPU] / BERTH_WHOLE_DEVICE), taint_count = 0;
  int64_t *devices = BERTH_BENCH__NEW(int64_t, device_count);
  for (size_t i = 0; i < device_count; i++) devices[i] = BERTH_WHOLE_DEVICE;
  BerthTaint *taints = BERTH_BENCH__NEW(BerthTaint, BERTH_TEST_LIST);
  for (; taint_count < BERTH_TEST_LIST && test.taints[taint_count].key; taint_count++) {
    BerthTestTaint taint = test.taints[taint_count];
    taints[taint_count] =
        (BerthTaint){berth_bench__text(taint.key, ""), berth_bench__text(taint.value, ""), taint.effect};
  }
  bench->name[node] = berth_bench__text(test.name, "");
  bench->device_free[node] = (BerthI64Slice){devices, device_count};
  bench->model[node] = berth_bench__id(&bench->models, test.model);
  bench->partition[node] = berth_bench__id(&bench->partitions, test.partition);
  bench->labels[node] = berth_bench__labels(test.labels);
  bench->annotations[node] = berth_bench__labels(test.annotations);
  bench->taints[node] = (BerthTaintSlice){taints, taint_count};
  bench->residents[node].ptr = BERTH_BENCH__NEW(const BerthPlacement *, BERTH_BENCH_MOST);
  for (size_t other = 0; other < node; other++) {
    bench->name_order[strcmp(bench->name[other].ptr, bench->name[node].ptr) < 0 ? node : other]++;
  }
  berth_bench_set_state(bench, bench->name[node].ptr, BERTH_NODE_RUNNING);
}

/* The first key of the policy's score for a node, whether the request fits or not. NAN is a refusal. */
static inline double berth_bench_score(BerthBench *bench, BerthTestRequest test, const char *node) {
  BerthRequest *request = berth_bench__request(bench, &test);
  BerthBenchScore score = berth_bench__score(bench, request, berth_bench__node(bench, node));
  return score.refused ? NAN : score.keys[0];
}

/* Places a request as Berth would, in one iteration, and returns the name of its node, or "". Unless
 * the plugin is a policy, that is the first node that fits. */
static inline const char *berth_bench_place(BerthBench *bench, BerthTestRequest test) {
  BerthContext context = berth_bench__begin_iteration(bench);
  const BerthRequest *request = berth_bench__request(bench, &test);
  BerthPlacement *placement = BERTH_BENCH__NEW(BerthPlacement, 1);
  *placement = (BerthPlacement){sizeof *placement, request, {NULL, 0}, BERTH_NO_NODE, bench->cluster.now};
  BerthBenchScore best = {{0}, 0}, score = best;
  for (uint32_t node = 0; node < bench->cluster.node_count; node++) {
    BerthU32Slice devices;
    if (!berth_bench__fits(bench, request, node, &devices)) continue;
    if (bench->policy.score) score = berth_bench__score(bench, request, node);
    size_t k = 0;
    while (k + 1 < bench->declared.key_count && score.keys[k] == best.keys[k]) k++;
    if (score.refused || (placement->node != BERTH_NO_NODE && score.keys[k] <= best.keys[k])) continue;
    best = score;
    placement->node = node;
    placement->devices = devices;
  }
  int is_placed = placement->node != BERTH_NO_NODE;
  if (is_placed) {
    size_t count = placement->devices.len;
    uint32_t *devices = BERTH_BENCH__NEW(uint32_t, count);
    memcpy(devices, placement->devices.ptr, count * sizeof *devices);
    if (count && BERTH_BENCH__CALL(bench, policy.choose_devices, bench->instance, &bench->cluster, request,
                                   placement->node, devices, count)) {
      placement->devices.ptr = devices;
    }
    qsort((uint32_t *)placement->devices.ptr, count, sizeof *devices, berth_bench__ascending);
    BerthPlacementSlice *residents = &bench->residents[placement->node];
    berth_bench__expect(residents->len < BERTH_BENCH_MOST, "there are too many requests on one node", "");
    ((const BerthPlacement **)residents->ptr)[residents->len++] = placement;
    berth_bench__charge(bench, placement, 1);
    BERTH_BENCH__CALL(bench, policy.placed, bench->instance, &bench->cluster, placement);
  }
  const BerthDecision decision = {
      .struct_size = sizeof decision, .kind = is_placed ? BERTH_DECISION_PLACED : BERTH_DECISION_UNPLACED,
      .node = placement->node, .request = request, .devices = placement->devices, .policy = BERTH_STR("test")};
  const BerthDecision *decisions = &decision;
  context.decisions = (BerthDecisionSlice){&decisions, 1};
  BERTH_BENCH__CALL(bench, interceptor.post_iteration, bench->instance, &context);
  return is_placed ? bench->name[placement->node].ptr : "";
}

/* Ends a placement of the request of this name, in one iteration, for a BERTH_RELEASE_ reason. */
static inline void berth_bench_release(BerthBench *bench, const char *name, uint32_t reason) {
  for (size_t node = 0; node < bench->cluster.node_count; node++) {
    const BerthPlacement **residents = (const BerthPlacement **)bench->residents[node].ptr;
    for (size_t i = 0; i < bench->residents[node].len; i++) {
      if (strcmp(residents[i]->request->name.ptr, name) != 0) continue;
      BerthContext context = berth_bench__begin_iteration(bench);
      const BerthRelease release = {sizeof release, reason, residents[i]}, *releases = &release;
      residents[i] = residents[--bench->residents[node].len];
      berth_bench__charge(bench, release.placement, -1);
      BERTH_BENCH__CALL(bench, policy.released, bench->instance, &bench->cluster, &release);
      context.releases = (BerthReleaseSlice){&releases, 1};
      BERTH_BENCH__CALL(bench, interceptor.post_iteration, bench->instance, &context);
      return;
    }
  }
  berth_bench__expect(0, "this request is not placed: ", name);
}

/* Calls `mix_changed` with the shapes of `len` requests, and how often each occurs. */
static inline void berth_bench_show_mix(BerthBench *bench, const BerthTestRequest *tests,
                                        const uint64_t *counts, size_t len) {
  const BerthRequest **shapes = BERTH_BENCH__NEW(const BerthRequest *, len);
  for (size_t i = 0; i < len; i++) shapes[i] = berth_bench__request(bench, &tests[i]);
  BerthMix mix = {sizeof mix, {shapes, len}, counts};
  BERTH_BENCH__CALL(bench, policy.mix_changed, bench->instance, &bench->cluster, &mix);
}

/* Sets the clock, and calls `wake`. */
static inline void berth_bench_wake_at(BerthBench *bench, double seconds) {
  bench->cluster.now = llround(seconds * 1e6);
  BERTH_BENCH__CALL(bench, policy.wake, bench->instance, &bench->cluster);
  BERTH_BENCH__CALL(bench, queue_policy.wake, bench->instance, &bench->cluster);
}

/* Tells a queue policy of a BERTH_JOB_ event. A job waits from ARRIVED until its next event. */
static inline void berth_bench_tell(BerthBench *bench, BerthJob *job, uint32_t kind) {
  size_t waiting = 0;
  for (size_t i = 0; i < bench->cluster.waiting.len; i++) {
    if (bench->jobs[i] != job) bench->jobs[waiting++] = bench->jobs[i];
  }
  berth_bench__expect(waiting < BERTH_BENCH_MOST, "there are too many jobs", "");
  if (kind == BERTH_JOB_ARRIVED) bench->jobs[waiting++] = job;
  if (kind == BERTH_JOB_ARRIVED || kind == BERTH_JOB_STARTED) job->since = bench->cluster.now;
  for (size_t i = 0; i < waiting; i++) bench->waiting[i] = bench->jobs[i]->members.ptr[0];
  bench->cluster.waiting.len = waiting;
  BerthJobEvent event = {sizeof event, kind, &bench->cluster, job};
  BERTH_BENCH__CALL(bench, queue_policy.job_changed, bench->instance, &event);
}

/* Has a job of `count` equal members arrive and wait. */
static inline BerthJob *berth_bench_submit(BerthBench *bench, BerthTestRequest test) {
  const BerthRequest *request = berth_bench__request(bench, &test);
  size_t count = test.count ? test.count : 1;
  const BerthRequest **members = BERTH_BENCH__NEW(const BerthRequest *, count);
  int64_t *demand = BERTH_BENCH__NEW(int64_t, request->demand.len);
  for (size_t i = 0; i < count; i++) members[i] = request;
  for (size_t i = 0; i < request->demand.len; i++) demand[i] = request->demand.ptr[i] * (int64_t)count;
  BerthJob *job = BERTH_BENCH__NEW(BerthJob, 1);
  *job = (BerthJob){sizeof *job, request->id, request->gang ? request->gang->name : request->name,
                    {members, count}, {demand, request->demand.len}, request->arrival, 0,
                    request->estimate, request->priority};
  berth_bench_tell(bench, job, BERTH_JOB_ARRIVED);
  return job;
}

/* What a queue policy says at a job's turn. */
static inline BerthVerdict berth_bench_review(BerthBench *bench, const BerthJob *job) {
  BerthTurn turn = {sizeof turn, &bench->cluster, job};
  BerthVerdict usual = {.struct_size = sizeof usual, .reservations = 1}, verdict = usual;
  return BERTH_BENCH__CALL(bench, queue_policy.review, bench->instance, &turn, &verdict) ? verdict : usual;
}

/* The names of the waiting jobs, the head first, with a space between them. Each is ranked afresh. */
static inline const char *berth_bench_order(BerthBench *bench) {
  size_t count = bench->cluster.waiting.len, length = 0;
  double rank[BERTH_BENCH_MOST], backfill_rank[BERTH_BENCH_MOST];
  int32_t priority[BERTH_BENCH_MOST];
  uint64_t group[BERTH_BENCH_MOST] = {0};
  BerthTime guess[BERTH_BENCH_MOST] = {0};
  for (size_t i = 0; i < count; i++) {
    rank[i] = backfill_rank[i] = NAN;
    priority[i] = bench->jobs[i]->priority;
    length += bench->jobs[i]->name.len + 1;
  }
  BerthJobBatch batch = {sizeof batch, &bench->cluster, {bench->jobs, count}};
  BerthRanks ranks = {sizeof ranks, rank, backfill_rank, priority, group, guess};
  BERTH_BENCH__CALL(bench, queue_policy.rank, bench->instance, &batch, &ranks);
  for (size_t i = 0; i < count; i++) {
    berth_bench__expect(isfinite(rank[i]), "a rank is not finite, for job ", bench->jobs[i]->name.ptr);
    for (size_t g = 0; g < bench->group_count; g++) {
      if (bench->groups[g].group == group[i]) rank[i] += bench->groups[g].rank;
    }
  }
  char *order = BERTH_BENCH__NEW(char, length), is_listed[BERTH_BENCH_MOST] = {0};
  for (size_t turn = 0; turn < count; turn++) {
    size_t head = count;
    for (size_t i = 0; i < count; i++) {
      if (is_listed[i]) continue;
      if (head == count || (priority[i] != priority[head] ? priority[i] > priority[head] : rank[i] > rank[head])) {
        head = i;
      }
    }
    is_listed[head] = 1;
    strcat(strcat(order, turn ? " " : ""), bench->jobs[head]->name.ptr);
  }
  return order;
}

/* Calls `post_application` and `destroy`. The bench can still be read. */
static inline void berth_bench_end(BerthBench *bench) {
  BerthContext context = berth_bench__context(bench);
  BERTH_BENCH__CALL(bench, interceptor.post_application, bench->instance, &context);
  BERTH_BENCH__CALL(bench, plugin->destroy, bench->instance);
}

#endif
