/* The table that Berth loads. Go cannot write a constant one, or declare `const` parameters. */
#include "_cgo_export.h"

static BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  uintptr_t handle = 0;
  BerthStatus status = goCreate((BerthStart *)start, &handle);
  *instance = (BerthInstance)handle;
  return status;
}

static BerthStatus destroy(BerthInstance instance) {
  goDestroy((uintptr_t)instance);
  return BERTH_OK;
}

static BerthStatus declare(BerthInstance instance, BerthDeclaration *declaration) {
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  return BERTH_OK;
}

static BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  return goScore((uintptr_t)instance, (BerthBatch *)batch, scores);
}

static const BerthPolicy policy = {.struct_size = sizeof policy, .score = score, .declare = declare};

static const BerthPlugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = BERTH_ABI_MAJOR,
    .abi_minor = BERTH_ABI_MINOR,
    .kind = BERTH_KIND_POLICY,
    .name = BERTH_STR("most-memory"),
    .version = BERTH_STR("1.0.0"),
    .description = BERTH_STR("Prefers the node with the most free memory."),
    .config_schema = BERTH_STR("{\"properties\": {\"reserve_gib\": {\"type\": \"number\", \"default\": 0}}}"),
    .create = create,
    .destroy = destroy,
    .policy = &policy,
};

const BerthPlugin *berth_plugin(void) { return &plugin; }
