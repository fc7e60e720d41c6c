// A policy in C++. Berth calls plain functions, so each hook is a thin one over a class.
#include <cmath>
#include <exception>

#include "berth.h"

namespace {

class FewestResidents {
 public:
  explicit FewestResidents(const BerthStart &start) : host(start.host) {
    host->config_number(host, berth_str("/most"), &most);
  }

  void score(const BerthBatch &batch, BerthScores &scores) const {
    for (size_t i = 0; i < batch.nodes.len; i++) {
      if (!batch.fits[i]) continue;
      double residents = batch.cluster->residents[batch.nodes.ptr[i]].len;
      scores.keys[i] = -residents;
      scores.refused[i] = residents >= most;
    }
  }

  const BerthHost *host;

 private:
  double most = INFINITY;
};

// An exception that left a hook would end the worker. As a failure, it lets a fallback take over.
template <typename Hook> BerthStatus guarded(const BerthHost *host, Hook hook) {
  try {
    hook();
    return BERTH_OK;
  } catch (const std::exception &error) {
    host->fail(host, berth_str(error.what()));
    return BERTH_FAILED;
  }
}

BerthStatus create(const BerthStart *start, BerthInstance *instance) {
  return guarded(start->host, [&] { *instance = new FewestResidents(*start); });
}

BerthStatus destroy(BerthInstance instance) {
  delete static_cast<FewestResidents *>(instance);
  return BERTH_OK;
}

BerthStatus declare(BerthInstance, BerthDeclaration *declaration) {
  declaration->depends_on = BERTH_DEPENDS_ON_SHAPE_AND_NODE;
  return BERTH_OK;
}

BerthStatus score(BerthInstance instance, const BerthBatch *batch, BerthScores *scores) {
  auto *self = static_cast<const FewestResidents *>(instance);
  return guarded(self->host, [&] { self->score(*batch, *scores); });
}

}  // namespace

const BerthPlugin *berth_plugin() {
  static BerthPolicy policy{};
  policy.struct_size = sizeof policy;
  policy.score = score;
  policy.declare = declare;

  static BerthPlugin plugin{};
  plugin.struct_size = sizeof plugin;
  plugin.abi_major = BERTH_ABI_MAJOR;
  plugin.abi_minor = BERTH_ABI_MINOR;
  plugin.kind = BERTH_KIND_POLICY;
  plugin.name = berth_str("fewest-residents");
  plugin.version = berth_str("1.0.0");
  plugin.description = berth_str("Prefers the node with the fewest requests on it.");
  plugin.config_schema = berth_str(
      R"({"properties": {"most": {"type": "integer", "minimum": 0, "description": "The most requests on a node."}}})");
  plugin.create = create;
  plugin.destroy = destroy;
  plugin.policy = &policy;
  return &plugin;
}
