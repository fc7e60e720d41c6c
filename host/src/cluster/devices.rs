//! Which GPU devices of a node a request uses.

use smallvec::SmallVec;

use super::{Cluster, NodeId, Shape, WHOLE_DEVICE};

/// Device indices, ascending.
pub type Devices = SmallVec<u32, 4>;

/// The largest GPU demand that these devices can take.
pub(super) fn room(free: &[i64]) -> i64 {
    let idle = free.iter().filter(|free| **free == WHOLE_DEVICE).count() as i64;
    if idle > 0 { idle * WHOLE_DEVICE } else { free.iter().copied().max().unwrap_or(0) }
}

/// A device that a live node has lost since is skipped.
pub(super) fn charge(free: &mut [i64], devices: &[u32], each: i64) {
    for &device in devices {
        if let Some(free) = free.get_mut(device as usize) {
            *free -= each;
        }
    }
}

/// The fullest devices that fit, lowest index first. For work that lands without a fit check, the
/// emptiest of the others make up the number, as far as there are any.
pub fn fullest_that_fit(free: &[i64], shape: &Shape) -> Devices {
    let each = shape.per_device();
    let preference = |device: &u32| match free[*device as usize] {
        free if free >= each => (false, free, *device),
        free => (true, -free, *device),
    };
    let all = 0..free.len() as u32;
    match shape.device_count() {
        0 => Devices::new(),
        1 => all.min_by_key(preference).into_iter().collect(),
        count => {
            let mut devices: Devices = all.collect();
            devices.sort_unstable_by_key(preference);
            devices.truncate(count);
            devices.sort_unstable();
            devices
        }
    }
}

impl Cluster {
    pub fn default_devices(&self, shape: &Shape, node: NodeId) -> Devices {
        fullest_that_fit(self.device_free(node), shape)
    }

    /// Says what is wrong with a choice of devices, given in ascending order.
    pub fn check_devices(
        &self,
        shape: &Shape,
        node: NodeId,
        devices: &[u32],
    ) -> Result<(), String> {
        let (name, each) = (self.name(node), shape.per_device());
        if let Some(pair) = devices.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("chose device {} of node `{name}` twice", pair[0]));
        }
        devices.iter().try_for_each(|&device| match self.device_free(node).get(device as usize) {
            None => Err(format!("chose device {device}, which node `{name}` does not have")),
            Some(free) if *free < each => Err(format!(
                "chose device {device} of node `{name}`, which has {free} thousandths free of the {each} needed"
            )),
            Some(_) => Ok(()),
        })
    }
}
