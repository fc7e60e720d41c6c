//! The cluster as a plugin sees it.

use berth_plugin_api::abi;

use super::{Cluster, Field, Time};

/// Pointers into the cluster's columns. The borrow keeps the cluster unchanged while they are used.
pub struct ClusterView<'a> {
    raw: abi::Cluster,
    pub cluster: &'a Cluster,
}

impl ClusterView<'_> {
    pub fn raw(&self) -> abi::Ptr<abi::Cluster> {
        abi::Ptr(&self.raw)
    }

    /// Hides what changes while a node does not, from a policy whose scores are kept.
    #[inline]
    pub fn for_kept_scores(self) -> Self {
        self.showing(&[])
    }

    /// The same, but for the fields that are `shown`.
    #[inline]
    pub fn showing(self, shown: &[Field]) -> Self {
        let raw = abi::Cluster {
            now: if shown.contains(&Field::Now) { self.raw.now } else { 0 },
            total: if shown.contains(&Field::Total) { self.raw.total } else { std::ptr::null() },
            waiting: if shown.contains(&Field::Waiting) {
                self.raw.waiting
            } else {
                abi::Slice::new(&[])
            },
            ..self.raw
        };
        Self { raw, ..self }
    }

    pub fn now(&self) -> Time {
        self.raw.now
    }
}

impl Cluster {
    #[inline]
    pub fn view(&self, now: Time) -> ClusterView<'_> {
        assert_eq!(
            self.largest.len(),
            self.catalog.resources.len(),
            "every resource has its columns"
        );
        let raw = abi::Cluster {
            struct_size: size_of::<abi::Cluster>(),
            now,
            node_count: self.len(),
            resource_names: self.catalog.resources.view(),
            model_names: self.catalog.models.view(),
            partition_names: self.catalog.partitions.view(),
            largest: self.largest.as_ptr(),
            capacity: self.capacity.starts(),
            free: self.free.starts(),
            device_free: self.device_free.slices(),
            model: self.model.as_ptr(),
            partition: self.partition.as_ptr(),
            state: self.state.as_ptr().cast(),
            name: self.names.view().ptr,
            name_order: self.name_order.as_ptr(),
            labels: self.label_views.as_ptr(),
            residents: self.resident_views.slices(),
            taints: self.taint_views.slices(),
            annotations: self.annotation_views.as_ptr(),
            total: self.present_capacity_view.as_ptr(),
            waiting: self.waiting.view(),
        };
        ClusterView { raw, cluster: self }
    }
}
