/* Calls the plugin as Berth would, on two made-up nodes. Run it with: make test
 * Only the columns and callbacks that the plugin uses are filled in: add others as you need them. */
#include <assert.h>
#include <stdio.h>

#include "berth.h"

static uint32_t reserve_is_two(const BerthHost *host, BerthStr pointer, double *value) {
  (void)host;
  if (!berth_str_equal(pointer, berth_str("/reserve"))) return 0;
  *value = 2;
  return 1;
}

int main(void) {
  const BerthPlugin *plugin = berth_plugin();
  BerthHost host = {.struct_size = sizeof host, .config_number = reserve_is_two};
  BerthStart start = {.struct_size = sizeof start, .host = &host};
  BerthInstance instance;
  assert(plugin->create(&start, &instance) == BERTH_OK);

  const int64_t cpu[] = {5000, 8000}, none[] = {0, 0}, demand[] = {4000, 0, 0};
  const int64_t *columns[] = {cpu, none, none};
  const uint32_t nodes[] = {0, 1};
  const uint8_t fits[] = {1, 1};
  BerthCluster cluster = {
      .struct_size = sizeof cluster, .node_count = 2, .capacity = columns, .free = columns};
  BerthRequest request = {.struct_size = sizeof request, .demand = {demand, 3}};
  BerthBatch batch = {.struct_size = sizeof batch, .cluster = &cluster, .request = &request,
                      .nodes = {nodes, 2}, .fits = fits};
  double keys[2];
  uint8_t refused[2] = {0, 0};
  BerthScores scores = {.struct_size = sizeof scores, .key_count = 1, .keys = keys,
                        .refused = refused};

  assert(plugin->policy->score(instance, &batch, &scores) == BERTH_OK);
  assert(refused[0] && !refused[1] && keys[1] == 4);
  assert(plugin->destroy(instance) == BERTH_OK);
  puts("ok");
  return 0;
}
