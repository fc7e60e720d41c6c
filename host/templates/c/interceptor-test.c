/* Calls the plugin as Berth would, with one made-up decision. Run it with: make test */
#include <assert.h>
#include <stdio.h>

#include "berth.h"

static int logged_one;

static uint32_t no_config(const BerthHost *host, BerthStr pointer, double *value) {
  (void)host, (void)pointer, (void)value;
  return 0;
}

static void check_log(const BerthHost *host, uint32_t level, BerthStr message) {
  (void)host, (void)level;
  logged_one = berth_str_equal(message, berth_str("1 large requests were placed"));
}

int main(void) {
  const BerthPlugin *plugin = berth_plugin();
  BerthHost host = {.struct_size = sizeof host, .log = check_log, .config_number = no_config};
  BerthStart start = {.struct_size = sizeof start, .host = &host};
  BerthInstance instance;
  assert(plugin->create(&start, &instance) == BERTH_OK);

  const int64_t demand[] = {4000, 0, 0};
  BerthRequest request = {.struct_size = sizeof request, .demand = {demand, 3}};
  BerthDecision placed = {
      .struct_size = sizeof placed, .kind = BERTH_DECISION_PLACED, .request = &request};
  const BerthDecision *decisions[] = {&placed};
  BerthContext context = {.struct_size = sizeof context, .decisions = {decisions, 1}};

  assert(plugin->interceptor->post_iteration(instance, &context) == BERTH_OK);
  assert(plugin->interceptor->post_application(instance, &context) == BERTH_OK);
  assert(logged_one);
  assert(plugin->destroy(instance) == BERTH_OK);
  puts("ok");
  return 0;
}
