/* Has the plugin watch two made-up placements. Run it with: make test */
#include <assert.h>

#include "berth_bench.h"

int main(void) {
  BerthBench *bench = berth_bench_new((BerthTestStart){.config = {{"/cores", "8"}}});
  berth_bench_add(bench, (BerthTestNode){.name = "node", .cores = 16});
  berth_bench_place(bench, (BerthTestRequest){.name = "large", .cores = 8});
  berth_bench_place(bench, (BerthTestRequest){.name = "small", .cores = 1});
  berth_bench_end(bench);

  assert(strcmp(bench->last_log, "1 large requests were placed") == 0);
  puts("ok");
  return 0;
}
