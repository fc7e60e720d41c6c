/* Calls the plugin as Berth would, on three made-up jobs. Run it with: make test
 * Only the fields that the plugin uses are filled in: add others as you need them. */
#include <assert.h>
#include <stdio.h>

#include "berth.h"

int main(void) {
  const BerthJob unknown = {.struct_size = sizeof unknown};
  const BerthJob hour = {.struct_size = sizeof hour, .estimate = 3600000000};
  const BerthJob minute = {.struct_size = sizeof minute, .estimate = 60000000};
  const BerthJob *jobs[] = {&unknown, &hour, &minute};
  BerthJobBatch batch = {.struct_size = sizeof batch, .jobs = {jobs, 3}};
  double rank[3];
  BerthRanks ranks = {.struct_size = sizeof ranks, .rank = rank};

  assert(berth_plugin()->queue_policy->rank(NULL, &batch, &ranks) == BERTH_OK);
  assert(rank[2] > rank[1] && rank[1] > rank[0]);
  puts("ok");
  return 0;
}
