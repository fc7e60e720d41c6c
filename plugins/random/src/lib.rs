use berth_plugin_api::prelude::*;

/// Draws the node, and the devices, uniformly from those that fit: the baseline to beat.
#[derive(Deserialize, JsonSchema)]
struct Random {
    #[serde(skip)]
    seed: u64,
}

impl Random {
    /// Draws a number by hashing instead of from a generator, since `score` may not change state.
    #[inline]
    fn draw(&self, request: &Request, candidate: u64) -> u64 {
        mix(mix(self.seed ^ mix(request.id())) ^ candidate)
    }
}

/// The output step of SplitMix64.
#[inline]
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl Policy for Random {
    fn start(&mut self, start: &Start) -> Result {
        self.seed = mix(start.seed());
        Ok(())
    }

    #[inline]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        // Keep the 53 bits that an `f64` holds exactly.
        Some((self.draw(request, node.id().into()) >> 11) as i64 as f64)
    }

    fn choose_devices(&self, request: &Request, node: Node, devices: &mut [u32]) -> Result {
        let mut fitting: Vec<u32> = request.devices_that_fit(node).collect();
        // The index is complemented, so that device 3 does not get the same draw as node 3.
        fitting.sort_by_key(|device| self.draw(request, !u64::from(*device)));
        devices.copy_from_slice(&fitting[..devices.len()]);
        Ok(())
    }
}

export_policy!(Random);
