/* Runs the plugin on two made-up nodes. Run it with: make test */
#include <assert.h>

#include "berth_bench.h"

int main(void) {
  BerthBench *bench = berth_bench_new((BerthTestStart){.config = {{"/reserve", "2"}}});
  berth_bench_add(bench, (BerthTestNode){.name = "small", .cores = 6});
  berth_bench_add(bench, (BerthTestNode){.name = "big", .cores = 8});

  BerthTestRequest request = {.name = "job", .cores = 4};
  assert(berth_bench_score(bench, request, "big") == 4);
  assert(strcmp(berth_bench_place(bench, request), "big") == 0);
  assert(strcmp(berth_bench_place(bench, request), "small") == 0);
  assert(strcmp(berth_bench_place(bench, request), "") == 0);
  berth_bench_end(bench);
  puts("ok");
  return 0;
}
