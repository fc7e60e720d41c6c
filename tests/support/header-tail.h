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
