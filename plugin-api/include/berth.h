/*
 * The ABI: the contract between Berth and a plugin, in any language.
 *
 * ENTRY. A plugin exports one function, `berth_plugin`, which returns its table. The table and
 * everything it points to live as long as the library, and Berth never unloads a library.
 *
 * THREADS. Berth calls every hook from one thread, one call at a time, and never from inside a
 * callback. Only `log`, `record_metric` and `wake_soon` may be used from other threads.
 *
 * LIFETIMES. Berth owns what it passes to a hook. It is read-only, unless the parameter is an
 * output, and valid until that hook returns. Only the callback table and the texts that its
 * `config_` callbacks give last until the process ends. Berth copies what it is given during a
 * callback. Neither side frees the other's memory, and no hook may unwind.
 *
 * GROWTH. A struct that starts with `struct_size` grows at its end in later minor versions, by
 * 8-aligned fields for which zero means "not there". Test `struct_size` before you touch a field
 * that is newer than your `min_host_minor`. Never index an array of such structs: they come as pointers.
 * Ignore a value or flag that you do not know, since sets of constants grow too.
 *
 * TERMS. The application is one replay, or the life of one live worker. An iteration is one step of
 * it: an instant of a replay, or one filter call or batch of changes when live. An offer asks a
 * policy for a node for one request. An instance is one configured use of a plugin. A gang is
 * several requests that start together or not at all. A job is a gang, or a request that is in none.
 *
 * UNITS. CPU is in thousandths of a core, memory in bytes, GPU in thousandths of a device, a named
 * resource in whole units, and time in microseconds. Text is UTF-8 with a length and no NUL.
 *
 * Berth's plugin ABI, version 1.1, generated from plugin-api/src/abi. `berth plugin upgrade`
 * refreshes a project's copy.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef BERTH_H
#define BERTH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Berth loads only plugins of its own major version.
#define BERTH_ABI_MAJOR 1

// Rises whenever something is appended. Either side may be the newer one.
#define BERTH_ABI_MINOR 1

// The taint keeps off work that does not tolerate it.
#define BERTH_TAINT_NO_SCHEDULE 0

// Such work goes elsewhere if it can.
#define BERTH_TAINT_PREFER_NO_SCHEDULE 1

// As NO_SCHEDULE. On a live cluster, Kubernetes also evicts such work.
#define BERTH_TAINT_NO_EXECUTE 2

// The ids of the resources that every cluster knows. Named resources follow.
#define BERTH_CPU 0

#define BERTH_MEMORY 1

#define BERTH_GPU 2

// One whole GPU device, in thousandths.
#define BERTH_WHOLE_DEVICE 1000

// Stands where there is no node.
#define BERTH_NO_NODE UINT32_MAX

// The node has an id, but has not joined.
#define BERTH_NODE_ABSENT 0

// The node takes work.
#define BERTH_NODE_RUNNING 1

// The node is draining: it keeps its work, and takes no more.
#define BERTH_NODE_DECOMMISSIONING 2

// The node has drained.
#define BERTH_NODE_DECOMMISSIONED 3

// The node has failed, or was deleted.
#define BERTH_NODE_LOST 4

// The work ran to its end, or its pod is gone.
#define BERTH_RELEASE_FINISHED 0

// Its node was lost, a drain timed out, or it was preempted. It waits again.
#define BERTH_RELEASE_EVICTED 1

// The room was booked and never used, or the work is being counted anew.
#define BERTH_RELEASE_WITHDRAWN 2

// The request got a node.
#define BERTH_DECISION_PLACED 0

// It got none, and Berth will not offer it again by itself.
#define BERTH_DECISION_UNPLACED 1

// Live: an earlier PLACED was bound to its node.
#define BERTH_DECISION_BOUND 2

// Live: an earlier PLACED will not be bound to its node.
#define BERTH_DECISION_ABANDONED 3

// The policy stood in for one that had failed.
#define BERTH_DECIDED_BY_FALLBACK 1

// The policy is a shadow: nothing came of its choice.
#define BERTH_DECIDED_BY_SHADOW 2

// No node has room, or meets the request's rules about nodes.
#define BERTH_REFUSED_NO_FIT 0

// Some have, and a rule about other requests bars each of them.
#define BERTH_REFUSED_BY_RULE 1

// Some node was open to it, and the policy or one of its filters took none.
#define BERTH_REFUSED_BY_POLICY 2

// The queue policy held its job back.
#define BERTH_REFUSED_BY_HOLD 3

// Nothing has gone wrong. Pre hooks always see this.
#define BERTH_OUTCOME_OK 0

// Something failed, and the application is ending.
#define BERTH_OUTCOME_FAILED 1

// A replay was stopped by a signal.
#define BERTH_OUTCOME_INTERRUPTED 2

// The job may start.
#define BERTH_HOLD_NONE 0

// It neither starts nor gets a reservation in this iteration.
#define BERTH_HOLD_JOB 1

// Nor may any job of its group that asks for at least as much, so Berth need not ask about those.
#define BERTH_HOLD_GROUP 2

// Later jobs start if, going by their estimates, they do not delay it.
#define BERTH_BACKFILL_BY_ESTIMATE 0

// The same, where a job's guess counts if it is shorter than its estimate, or it has none.
#define BERTH_BACKFILL_BY_GUESS 1

// No later job starts.
#define BERTH_BACKFILL_NONE 2

// Later jobs start only on nodes that it could never use.
#define BERTH_BACKFILL_ELSEWHERE 3

// The job waits. STARTED or WITHDRAWN follows.
#define BERTH_JOB_ARRIVED 0

// It runs. FINISHED or EVICTED follows. Pinned work starts without having arrived.
#define BERTH_JOB_STARTED 1

// Its last member has ended.
#define BERTH_JOB_FINISHED 2

// It was preempted, or lost a node. If it waits again, it arrives again.
#define BERTH_JOB_EVICTED 3

// It stopped waiting without a start.
#define BERTH_JOB_WITHDRAWN 4

// Log levels. A higher one says more.
#define BERTH_LOG_OFF 0

#define BERTH_LOG_ERROR 1

#define BERTH_LOG_WARN 2

#define BERTH_LOG_INFO 3

#define BERTH_LOG_DEBUG 4

#define BERTH_LOG_TRACE 5

// `record_metric` adds to it. A negative value is ignored.
#define BERTH_METRIC_COUNTER 0

// `record_metric` sets it.
#define BERTH_METRIC_GAUGE 1

// The application replays a trace.
#define BERTH_MODE_REPLAY 0

// The application follows a live cluster.
#define BERTH_MODE_LIVE 1

// The plugin fills in `policy`. If it fills in `queue_policy` too, one instance can do both.
#define BERTH_KIND_POLICY 1

// The plugin fills in `interceptor`.
#define BERTH_KIND_INTERCEPTOR 2

// Since 1.1. The plugin fills in `queue_policy`.
#define BERTH_KIND_QUEUE_POLICY 3

// Always right: Berth scores every node that fits, for every request.
#define BERTH_DEPENDS_ON_ANYTHING 0

// A node's score depends only on the request's shape, that node with its residents, the mix, and
// `largest`. Berth keeps scores for each shape, and shows `score` no more of the request.
#define BERTH_DEPENDS_ON_SHAPE_AND_NODE 1

// The same without the shape. Berth keeps a sorted list, and shows `score` an empty request.
#define BERTH_DEPENDS_ON_NODE 2

// Since 1.1. Fields of a request that can be declared to belong to its shape.
#define BERTH_SHAPE_PRIORITY 1

#define BERTH_SHAPE_QUEUE 2

#define BERTH_SHAPE_NAMESPACE 4

#define BERTH_SHAPE_USER 8

// The most keys that a score can have.
#define BERTH_MAX_KEYS 16

// What a hook returns. Any value but OK, FAILED and UNUSED counts as FAILED.
typedef int32_t BerthStatus;

// Microseconds on the application's clock. It counts from 1970 (UTC) when live and in a replay of
// timestamps, and otherwise from the zero of the trace.
typedef int64_t BerthTime;

// UTF-8 text, not terminated. `ptr` may be anything when `len` is 0.
typedef struct BerthStr {
  const char *ptr;
  size_t len;
} BerthStr;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthU32Slice {
  const uint32_t *ptr;
  size_t len;
} BerthU32Slice;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthU64Slice {
  const uint64_t *ptr;
  size_t len;
} BerthU64Slice;

// What is added to the ranks and the guess of each job of a group. All are 0 at first, and
// setting them so frees what Berth keeps for the group.
typedef struct BerthGroupRank {
  size_t struct_size;
  uint64_t group;
  // One that is not finite is a fault.
  double rank;
  double backfill_rank;
  BerthTime guess;
} BerthGroupRank;

// The callbacks of one instance. Pass the table itself as `host`. None that it has is null.
typedef struct BerthHost {
  size_t struct_size;
  // The host's own ABI version.
  uint32_t abi_major;
  uint32_t abi_minor;
  // Logs a line under the instance's name. Any thread, at any time.
  void (*log)(const struct BerthHost *host, uint32_t level, struct BerthStr message);
  // Says why the running hook is about to return FAILED.
  void (*fail)(const struct BerthHost *host, struct BerthStr message);
  // In `create`: refuses the config value at a JSON Pointer, such as "/weights/cpu". Call it
  // once for each mistake, then return FAILED. The operator is shown the line.
  void (*reject_config)(const struct BerthHost *host,
                        struct BerthStr pointer,
                        struct BerthStr message);
  // Reads the number, or the boolean as 0 or 1, at a JSON Pointer into the config. Returns 1 if
  // there is one; otherwise 0, and leaves `value` alone.
  uint32_t (*config_number)(const struct BerthHost *host, struct BerthStr pointer, double *value);
  // The same for a string. The text stays valid until the process ends.
  uint32_t (*config_text)(const struct BerthHost *host,
                          struct BerthStr pointer,
                          struct BerthStr *value);
  // How many entries the table or list at a JSON Pointer has; 0 for anything else. The whole
  // config is at "". The entries of a list are at "/list/0" and so on.
  size_t (*config_len)(const struct BerthHost *host, struct BerthStr pointer);
  // Reads the key of a table's entry at `index`, as `config_text` reads a value.
  uint32_t (*config_key)(const struct BerthHost *host,
                         struct BerthStr pointer,
                         size_t index,
                         struct BerthStr *key);
  // Returns the id of the instance's metric of this name, making it if need be. `kind` is a
  // METRIC_ constant, and `name` is up to 64 of a-z, 0-9 and '_'. Returns 0, and logs why, for a
  // bad name or a 257th metric.
  uint32_t (*open_metric)(const struct BerthHost *host, uint32_t kind, struct BerthStr name);
  // Adds to a counter, or sets a gauge. Any thread, at any time. Id 0 and non-finite values are
  // ignored.
  void (*record_metric)(const struct BerthHost *host, uint32_t metric, double value);
  // Policies, in any hook but `score`: asks for `wake`. An instance has one wake-up, so this
  // replaces an earlier wish. A future time starts an iteration. It keeps a replay from ending
  // only if the plugin is of 1.1 or later, and work that was refused or held is waiting. The
  // present or the past is served in the next iteration that starts anyway.
  void (*wake_at)(const struct BerthHost *host, BerthTime time);
  // Policies, in any hook but `score`: forgets the kept scores of these nodes.
  void (*drop_scores)(const struct BerthHost *host, struct BerthU32Slice nodes);
  // The same for every node.
  void (*drop_all_scores)(const struct BerthHost *host);
  // Since 1.1. Any thread, at any time: asks a policy's `wake` to be called. Live that is within
  // a tenth of a second, and in a replay in the next iteration that starts anyway.
  void (*wake_soon)(const struct BerthHost *host);
  // Since 1.1. Queue policies, in `job_changed` and `wake`: has `rank` asked again for the waiting
  // jobs with these ids.
  void (*rerank)(const struct BerthHost *host, struct BerthU64Slice jobs);
  // Since 1.1. The same for every waiting job.
  void (*rerank_all)(const struct BerthHost *host);
  // Since 1.1. Queue policies, in `job_changed` and `wake`: moves all the jobs of a group at once.
  // It costs the same however many they are.
  void (*rank_group)(const struct BerthHost *host, const struct BerthGroupRank *rank);
} BerthHost;

// What `create` is told. Its texts last only until `create` returns, so copy those that you keep.
typedef struct BerthStart {
  size_t struct_size;
  // Keep this, to call back later.
  const struct BerthHost *host;
  // The name that the operator gave this instance.
  struct BerthStr instance_name;
  // Its own `config` table as a JSON object, which has passed the plugin's schema.
  struct BerthStr config_json;
  // The directory of the config file. Relative paths in the config start there.
  struct BerthStr config_dir;
  // The directory of the data files of the plugin's bundle. Empty for a bare library.
  struct BerthStr data_dir;
  // The only source of randomness that a repeatable plugin may use.
  uint64_t seed;
  // A MODE_ constant.
  uint32_t mode;
  // The most talkative LOG_ level that is shown.
  uint32_t log_level;
} BerthStart;

// Whatever `create` stored for this instance. Berth only hands it back.
typedef void *BerthInstance;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthStrSlice {
  const struct BerthStr *ptr;
  size_t len;
} BerthStrSlice;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthI64Slice {
  const int64_t *ptr;
  size_t len;
} BerthI64Slice;

// A key and its value. A list of labels is sorted by key, and holds no key twice.
typedef struct BerthLabel {
  struct BerthStr key;
  struct BerthStr value;
} BerthLabel;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthLabelSlice {
  const struct BerthLabel *ptr;
  size_t len;
} BerthLabelSlice;

// Since 1.1. What the members of a gang share.
typedef struct BerthGang {
  size_t struct_size;
  // That of its job.
  uint64_t id;
  struct BerthStr name;
  // How many members it has.
  size_t size;
  // The key of a label whose value its nodes must share. It can be empty.
  struct BerthStr within;
} BerthGang;

// Work that needs room on one node. Its shape is its `demand`, `models`, `selector` and
// `partition`, with the label keys and the fields that the policy declared.
typedef struct BerthRequest {
  size_t struct_size;
  // By resource id. It holds at least CPU, MEMORY and GPU, and what lies past its end is 0.
  // A GPU demand below WHOLE_DEVICE is a share of one device; any other is whole devices.
  struct BerthI64Slice demand;
  // The ids of the acceptable GPU models, ascending. Empty accepts any.
  struct BerthU32Slice models;
  // The labels that its node must have.
  struct BerthLabelSlice selector;
  // Its own labels. In a shape, only those whose keys the policy declared.
  struct BerthLabelSlice labels;
  // The id of the only partition that it runs in.
  uint32_t partition;
  // Higher is offered first.
  int32_t priority;
  // Unique within the application. An evicted request keeps it.
  uint64_t id;
  // When it first arrived.
  BerthTime arrival;
  struct BerthStr name;
  struct BerthStr queue;
  // Its pod's namespace, live or in a recording. It can be empty.
  struct BerthStr namespace_name;
  // Its pod's controller as "Kind/name", live or in a recording. It can be empty.
  struct BerthStr owner;
  // Since 1.1. It can be empty.
  struct BerthStr user;
  // Since 1.1. How long its owner says that it may run: 0 if unknown, or NEVER.
  BerthTime estimate;
  // Since 1.1. Null unless it is in a gang.
  const struct BerthGang *gang;
} BerthRequest;

// A request on a node.
typedef struct BerthPlacement {
  size_t struct_size;
  const struct BerthRequest *request;
  // The indices of the GPU devices that it uses, ascending.
  struct BerthU32Slice devices;
  uint32_t node;
  // When it was placed.
  BerthTime since;
} BerthPlacement;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthPlacementSlice {
  const struct BerthPlacement *const *ptr;
  size_t len;
} BerthPlacementSlice;

// A node's taint.
typedef struct BerthTaint {
  struct BerthStr key;
  struct BerthStr value;
  // A TAINT_ constant.
  uint32_t effect;
} BerthTaint;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthTaintSlice {
  const struct BerthTaint *ptr;
  size_t len;
} BerthTaintSlice;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthRequestSlice {
  const struct BerthRequest *const *ptr;
  size_t len;
} BerthRequestSlice;

// Every node, as columns indexed by node id. No id of a node, resource, model or partition is
// reused within an application, but more can appear between two calls.
typedef struct BerthCluster {
  size_t struct_size;
  // The application's clock. It reads 0 in `score`, unless the policy depends on anything.
  BerthTime now;
  // The length of each node column.
  size_t node_count;
  // By resource id: "cpu", "memory", "gpu", then the named ones.
  struct BerthStrSlice resource_names;
  // By model id. Model 0 is "", for a node that names none.
  struct BerthStrSlice model_names;
  // By partition id. Partition 0 is "".
  struct BerthStrSlice partition_names;
  // `largest[resource]`: the largest capacity among the nodes that are neither ABSENT nor LOST.
  const int64_t *largest;
  // `capacity[resource][node]`.
  const int64_t *const *capacity;
  // `free[resource][node]`. Negative where work that Berth did not place overfills a node.
  const int64_t *const *free;
  // `device_free[node]`: the free thousandths of each of its GPU devices.
  const struct BerthI64Slice *device_free;
  // `model[node]`: the id of its GPU model.
  const uint32_t *model;
  // `partition[node]`: the id of its partition.
  const uint32_t *partition;
  // `state[node]`: a NODE_ constant.
  const uint32_t *state;
  // `name[node]`.
  const struct BerthStr *name;
  // `name_order[node]`: its position, from 0, when all names are sorted bytewise.
  const uint32_t *name_order;
  // `labels[node]`.
  const struct BerthLabelSlice *labels;
  // `residents[node]`: the work on it, in no particular order.
  const struct BerthPlacementSlice *residents;
  // Since 1.1. `taints[node]`.
  const struct BerthTaintSlice *taints;
  // Since 1.1. `annotations[node]`.
  const struct BerthLabelSlice *annotations;
  // Since 1.1. `total[resource]`: the capacity of all nodes that are neither ABSENT nor LOST. It
  // is null in `score`, unless the policy depends on anything.
  const double *total;
  // Since 1.1. The requests that wait in Berth's queue, in no particular order. It is empty in
  // `score` unless the policy depends on anything, and behind kube-scheduler, whose queue it is.
  struct BerthRequestSlice waiting;
} BerthCluster;

// Nodes to score for one request. A request may take any number of batches, or none.
typedef struct BerthBatch {
  size_t struct_size;
  const struct BerthCluster *cluster;
  const struct BerthRequest *request;
  // Node ids.
  struct BerthU32Slice nodes;
  // 1 promises that `nodes` counts up by one from its first id, so that a loop can read the
  // columns directly and be vectorised. 0 promises nothing.
  uint32_t consecutive;
  // `fits[i]`: 1 to score `nodes[i]`, 0 to skip it.
  const uint8_t *fits;
  // Since 1.1. 1 only in a test of the policy's declaration. A plugin that can tell that it reads
  // a field which it did not declare should then fail, and name the field. Others ignore it.
  uint64_t strict;
} BerthBatch;

// Where the scores of a batch go. For each node that fits, write its keys or refuse it.
typedef struct BerthScores {
  size_t struct_size;
  // As the policy declared it.
  size_t key_count;
  // `keys[i * key_count + k]`. Higher wins. A tie goes to the lowest node id in a replay, and to
  // the lowest `name_order` when live. A key that is left unwritten or is not finite is a fault.
  double *keys;
  // `refused[i]`, 0 at first. Write 1 to keep the request off `nodes[i]`. That is no fault.
  uint8_t *refused;
} BerthScores;

// What an instance says of its scores. Berth fills in the defaults first.
typedef struct BerthDeclaration {
  size_t struct_size;
  // A DEPENDS_ON_ constant; ANYTHING by default, and when Berth does not know the value.
  uint32_t depends_on;
  // How many keys a score has; 1 by default. They are compared in order.
  uint32_t key_count;
  // The keys of the request labels that belong to the shape, at most 1,024. Keep them valid
  // until this instance's next hook starts.
  struct BerthStrSlice label_keys;
  // Since 1.1. SHAPE_ bits. If the host lacks this field, depend on ANYTHING. A bit that
  // Berth does not know has that effect too.
  uint64_t shape_fields;
} BerthDeclaration;

// Work that has left a node. The cluster no longer counts it.
typedef struct BerthRelease {
  size_t struct_size;
  // A RELEASE_ constant.
  uint32_t reason;
  const struct BerthPlacement *placement;
} BerthRelease;

// A change to a node. Equal states mean that its capacity, model, partition or labels changed;
// for a policy of 1.1 or later, also its taints or annotations.
typedef struct BerthNodeChange {
  size_t struct_size;
  uint32_t node;
  // NODE_ constants.
  uint32_t previous_state;
  uint32_t state;
  // When it changed.
  BerthTime time;
} BerthNodeChange;

// The workload mix: how often each shape has arrived so far, or occurs in `expected_workload`.
typedef struct BerthMix {
  size_t struct_size;
  // Requests that hold a shape without labels, and nothing else. The commonest comes first.
  struct BerthRequestSlice shapes;
  // `counts[i]`: how many requests have `shapes[i]`.
  const uint64_t *counts;
} BerthMix;

// Since 1.1. Ranges of nodes. Those of one range have the same capacity of every resource, GPU model
// and partition, and differ in what they have free.
typedef struct BerthRangeBatch {
  size_t struct_size;
  // These two show what they would in `score`.
  const struct BerthCluster *cluster;
  const struct BerthRequest *request;
  // By range: the id of its first node.
  struct BerthU32Slice first_nodes;
  // `least_free[3 * i + resource]`, for CPU, MEMORY and GPU: no node of the range has less free.
  const int64_t *least_free;
  // The same for the most.
  const int64_t *most_free;
  // By range: no node of it scores higher for a request that asks for nothing, which Berth has asked
  // `score` about. It is infinite if that is not known.
  const double *best_for_empty_request;
} BerthRangeBatch;

// Since 1.1. Where the ceilings of a batch of ranges go.
typedef struct BerthCeilings {
  size_t struct_size;
  // By range: no node of it that the request fits on scores higher. It is infinite at first, and one
  // that is not finite promises nothing.
  double *ceiling;
} BerthCeilings;

// The hooks of a policy. Only `score` is required.
//
// A new instance gets `declare`, then `node_changed` for each node that has joined, then `placed`
// for the work that is already there. From then on it hears of every change, whoever made it,
// after the cluster shows it.
typedef struct BerthPolicy {
  size_t struct_size;
  // Scores nodes. It must change no state that a score depends on.
  BerthStatus (*score)(BerthInstance instance,
                       const struct BerthBatch *batch,
                       struct BerthScores *scores);
  // Called once, after `create`.
  BerthStatus (*declare)(BerthInstance instance, struct BerthDeclaration *declaration);
  // Picks the GPUs on the winning node, for a request that needs some. `devices` holds Berth's
  // own choice of `count` indices: the fullest that fit, lowest first. Overwrite any of them. A
  // device that is missing, too full or named twice is a fault.
  BerthStatus (*choose_devices)(BerthInstance instance,
                                const struct BerthCluster *cluster,
                                const struct BerthRequest *request,
                                uint32_t node,
                                uint32_t *devices,
                                size_t count);
  // Says in words why it refused the node. Keep the text valid until this instance's next
  // hook starts.
  BerthStatus (*explain_refusal)(BerthInstance instance,
                                 const struct BerthCluster *cluster,
                                 const struct BerthRequest *request,
                                 uint32_t node,
                                 struct BerthStr *reason);
  // Work has landed on a node.
  BerthStatus (*placed)(BerthInstance instance,
                        const struct BerthCluster *cluster,
                        const struct BerthPlacement *placement);
  // Work has left a node.
  BerthStatus (*released)(BerthInstance instance,
                          const struct BerthCluster *cluster,
                          const struct BerthRelease *release);
  // A node has changed.
  BerthStatus (*node_changed)(BerthInstance instance,
                              const struct BerthCluster *cluster,
                              const struct BerthNodeChange *change);
  // There is a new workload mix, and Berth drops every kept score. It comes before the first
  // offer. A learned mix comes again whenever the number of arrivals has grown by half.
  BerthStatus (*mix_changed)(BerthInstance instance,
                             const struct BerthCluster *cluster,
                             const struct BerthMix *mix);
  // The time given to `wake_at` has come. It is called before the iteration's offers.
  BerthStatus (*wake)(BerthInstance instance, const struct BerthCluster *cluster);
  // Since 1.1. Says how well each range could score at best, so that Berth can pass over the nodes
  // that cannot win. It is used where a policy that depends on shape and node, with one key, decides
  // alone on a large cluster. Like `score`, it must change no state. A ceiling that is too low gives
  // a wrong node, and is a fault where Berth notices it.
  BerthStatus (*ceiling)(BerthInstance instance,
                         const struct BerthRangeBatch *batch,
                         struct BerthCeilings *ceilings);
} BerthPolicy;

// What became of a request.
typedef struct BerthDecision {
  size_t struct_size;
  // A DECISION_ constant.
  uint32_t kind;
  // DECIDED_BY_ bits.
  uint32_t flags;
  // NO_NODE for UNPLACED.
  uint32_t node;
  const struct BerthRequest *request;
  struct BerthU32Slice devices;
  // The instance that decided. Empty for work that was pinned, or placed by another scheduler.
  struct BerthStr policy;
  // The SHA-256 of that instance's library or bundle, in hex.
  struct BerthStr plugin_sha256;
} BerthDecision;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthDecisionSlice {
  const struct BerthDecision *const *ptr;
  size_t len;
} BerthDecisionSlice;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthReleaseSlice {
  const struct BerthRelease *const *ptr;
  size_t len;
} BerthReleaseSlice;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthNodeChangeSlice {
  const struct BerthNodeChange *const *ptr;
  size_t len;
} BerthNodeChangeSlice;

// Since 1.1. A request had its turn, and got no node. One that is known to fare the same gets no turn.
typedef struct BerthRefusal {
  size_t struct_size;
  // A REFUSED_ constant.
  uint32_t cause;
  const struct BerthRequest *request;
  // The policy in charge of the request, or for a hold the queue policy.
  struct BerthStr policy;
} BerthRefusal;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthRefusalSlice {
  const struct BerthRefusal *const *ptr;
  size_t len;
} BerthRefusalSlice;

// What an interceptor is told.
typedef struct BerthContext {
  size_t struct_size;
  // Letters, digits, '-', '_' and '.', so that it can be part of a file name.
  struct BerthStr application_id;
  // From 1. In `pre_application` it is 0, and in `post_application` that of the last iteration.
  uint64_t iteration;
  const struct BerthCluster *cluster;
  // What the iteration did, each in order. Empty except in `post_iteration`.
  struct BerthDecisionSlice decisions;
  struct BerthReleaseSlice releases;
  struct BerthNodeChangeSlice node_changes;
  // An OUTCOME_ constant.
  uint32_t outcome;
  // The first error, when the outcome is FAILED.
  struct BerthStr error;
  // Since 1.1. In order. Empty except in `post_iteration`.
  struct BerthRefusalSlice refusals;
} BerthContext;

// The hooks of an interceptor, all optional. Pre hooks run in the configured order, and post hooks
// in reverse. A post hook is called exactly when its pre hook did not fail, whatever came between,
// unless the process died.
typedef struct BerthInterceptor {
  size_t struct_size;
  BerthStatus (*pre_application)(BerthInstance instance, const struct BerthContext *context);
  BerthStatus (*pre_iteration)(BerthInstance instance, const struct BerthContext *context);
  BerthStatus (*post_iteration)(BerthInstance instance, const struct BerthContext *context);
  BerthStatus (*post_application)(BerthInstance instance, const struct BerthContext *context);
} BerthInterceptor;

// A gang, or a request that is in none.
typedef struct BerthJob {
  size_t struct_size;
  // Unique within the application. An evicted job keeps it.
  uint64_t id;
  struct BerthStr name;
  // At least one. The job's queue, namespace and user are those of the first.
  struct BerthRequestSlice members;
  // The sum of its members' demands.
  struct BerthI64Slice demand;
  // When it first arrived.
  BerthTime arrival;
  // When it started or, while it waits, when it began to.
  BerthTime since;
  // The longest of its members' estimates. It is 0 if any of them is unknown, and none is NEVER.
  BerthTime estimate;
  int32_t priority;
} BerthJob;

// `len` elements. `ptr` may be anything when `len` is 0.
typedef struct BerthJobSlice {
  const struct BerthJob *const *ptr;
  size_t len;
} BerthJobSlice;

// Jobs to rank, or to put a cost on.
typedef struct BerthJobBatch {
  size_t struct_size;
  const struct BerthCluster *cluster;
  struct BerthJobSlice jobs;
} BerthJobBatch;

// Columns with an entry for each job of a batch. Jobs go by `priority`, then by `rank` plus their
// group's, each highest first, then by arrival.
typedef struct BerthRanks {
  size_t struct_size;
  // One that is left unwritten or is not finite is a fault.
  double *rank;
  // Takes the place of `rank` among the jobs that backfill. Left unwritten, it is `rank`.
  double *backfill_rank;
  // The job's own at first. Another changes the order, and not whom it may preempt.
  int32_t *priority;
  // Any number that stands for a set of jobs, such as a team's; 0 at first.
  uint64_t *group;
  // The policy's own guess of the run time; 0, for none, at first. Once the job runs, that
  // stands in for an estimate that it lacks.
  BerthTime *guess;
} BerthRanks;

// A job that is about to be tried.
typedef struct BerthTurn {
  size_t struct_size;
  const struct BerthCluster *cluster;
  const struct BerthJob *job;
} BerthTurn;

// What a queue policy says at a job's turn. Berth fills in the defaults first.
typedef struct BerthVerdict {
  size_t struct_size;
  // Why it is held, for people. Keep the text valid until this instance's next hook starts.
  struct BerthStr reason;
  // A HOLD_ constant; NONE by default. Any other than NONE and GROUP counts as JOB.
  uint32_t hold;
  // For the first job that has to wait for room: a BACKFILL_ constant. BY_ESTIMATE is the
  // default, and stands for a value that Berth does not know.
  uint32_t backfill;
  // For the same job: how many of the jobs that wait for room get a reservation, starting with
  // it. 1 by default, and at most 64 count.
  uint32_t reservations;
} BerthVerdict;

// An entry for each running job of a batch: how much is lost if it is preempted.
typedef struct BerthCosts {
  size_t struct_size;
  // Within a priority, the lowest goes first. One that is left unwritten or is not finite is a fault.
  double *cost;
} BerthCosts;

// What has happened to a job.
typedef struct BerthJobEvent {
  size_t struct_size;
  // A JOB_ constant.
  uint32_t kind;
  const struct BerthCluster *cluster;
  const struct BerthJob *job;
} BerthJobEvent;

// The hooks of a queue policy. Only `rank` is required.
//
// The policy judges, and Berth acts: it alone decides what fits, starts gangs whole, works out
// reservations, and picks victims among strictly lower priorities. Only `job_changed` and `wake`
// may change the instance's state.
typedef struct BerthQueuePolicy {
  size_t struct_size;
  // Ranks jobs that have arrived. Berth keeps the ranks until it is told to `rerank`.
  BerthStatus (*rank)(BerthInstance instance,
                      const struct BerthJobBatch *batch,
                      struct BerthRanks *ranks);
  // Is asked before a job starts or gets a reservation, and perhaps at other times.
  BerthStatus (*review)(BerthInstance instance,
                        const struct BerthTurn *turn,
                        struct BerthVerdict *verdict);
  // Without it, the job that started last is preempted first.
  BerthStatus (*eviction_cost)(BerthInstance instance,
                               const struct BerthJobBatch *batch,
                               struct BerthCosts *costs);
  // A job has arrived, started or ended. An arrival is told before the job is ranked.
  BerthStatus (*job_changed)(BerthInstance instance, const struct BerthJobEvent *event);
  // The time given to `wake_at` has come. It is called before the iteration's jobs are tried.
  BerthStatus (*wake)(BerthInstance instance, const struct BerthCluster *cluster);
} BerthQueuePolicy;

// What `berth_plugin` returns. Its first three fields stay the same in every major version.
typedef struct BerthPlugin {
  size_t struct_size;
  // The ABI version that the plugin was built with.
  uint32_t abi_major;
  uint32_t abi_minor;
  // The lowest minor version of the host that it can work with.
  uint32_t min_host_minor;
  // A KIND_ constant.
  uint32_t kind;
  // Up to 64 letters, digits, '-' and '_'.
  struct BerthStr name;
  // A semantic version, such as "1.4.0".
  struct BerthStr version;
  // One line.
  struct BerthStr description;
  // A JSON Schema for its config. Berth refuses a key that an object does not list, unless the
  // object sets `additionalProperties`. Empty means that it takes no config.
  struct BerthStr config_schema;
  // Optional. Makes an instance, whose state no other instance shares. `berth check` calls it
  // too, so it should read and not write. After FAILED, no other hook is called.
  BerthStatus (*create)(const struct BerthStart *start, BerthInstance *instance);
  // Optional. The last call on an instance. Stop its threads here.
  BerthStatus (*destroy)(BerthInstance instance);
  const struct BerthPolicy *policy;
  const struct BerthInterceptor *interceptor;
  // Since 1.1.
  const struct BerthQueuePolicy *queue_policy;
} BerthPlugin;

// The hook did its work.
#define BERTH_OK 0

// The hook failed, and said why through `fail` or `reject_config`. Berth calls no further hook of
// a failed policy but `destroy`. A failed interceptor still gets the post hooks that it is owed.
// A failed `create` has made no instance, so it must clean up itself: `destroy` is not called.
#define BERTH_FAILED 1

// This instance has no use for this optional hook. Berth treats it as null from now on, and
// ignores what it wrote. From `create` it counts as OK, and from `score` as FAILED.
#define BERTH_UNUSED 2

// The estimate of work that does not end.
#define BERTH_NEVER 9223372036854775807

/* The one function that a plugin exports. */
#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default"))) const BerthPlugin *berth_plugin(void);

/* Initialises a BerthStr from a string literal. */
#define BERTH_STR(literal) {(literal), sizeof(literal) - 1}

/* Whether the host's struct is new enough to have a field. Needed for those after 1.0. */
#define BERTH_HAS(pointer, field) \
  ((pointer)->struct_size >= offsetof(__typeof__(*(pointer)), field) + sizeof((pointer)->field))

/* Views a NUL-terminated string. */
static inline BerthStr berth_str(const char *text) {
  BerthStr view = {text, strlen(text)};
  return view;
}

static inline int berth_str_equal(BerthStr a, BerthStr b) {
  return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

/* The value of a label, or NULL. */
static inline const BerthStr *berth_label(BerthLabelSlice labels, const char *key) {
  for (size_t i = 0; i < labels.len; i++) {
    if (berth_str_equal(labels.ptr[i].key, berth_str(key))) return &labels.ptr[i].value;
  }
  return NULL;
}

/* The id of the resource of this name, or -1 if no node or request has named it yet. */
static inline int berth_resource(const BerthCluster *cluster, const char *name) {
  for (size_t id = 0; id < cluster->resource_names.len; id++) {
    if (berth_str_equal(cluster->resource_names.ptr[id], berth_str(name))) return (int)id;
  }
  return -1;
}

/* What a request asks for of any resource. */
static inline int64_t berth_demand(const BerthRequest *request, int resource) {
  return resource >= 0 && (size_t)resource < request->demand.len ? request->demand.ptr[resource] : 0;
}

#endif
