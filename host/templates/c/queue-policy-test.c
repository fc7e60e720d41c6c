/* Runs the plugin on three made-up jobs. Run it with: make test */
#include <assert.h>

#include "berth_bench.h"

int main(void) {
  BerthBench *bench = berth_bench_new((BerthTestStart){0});
  berth_bench_submit(bench, (BerthTestRequest){.name = "unknown"});
  berth_bench_submit(bench, (BerthTestRequest){.name = "long", .estimate_seconds = 3600});
  berth_bench_submit(bench, (BerthTestRequest){.name = "short", .estimate_seconds = 60});

  assert(strcmp(berth_bench_order(bench), "short long unknown") == 0);
  berth_bench_end(bench);
  puts("ok");
  return 0;
}
