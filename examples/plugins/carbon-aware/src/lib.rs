use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use berth_plugin_api::prelude::*;

const DAY: f64 = 86_400.0;

/// Prefers the zone whose electricity has the lowest carbon price at this hour.
#[derive(Deserialize, JsonSchema)]
struct CarbonAware {
    /// Lines of `hour,zone,price`, with hours in UTC. The default is the bundle's `prices.csv`.
    prices: Option<PathBuf>,
    /// By second of the day: the prices that take effect then.
    #[serde(skip)]
    changes: BTreeMap<u32, Vec<(String, f64)>>,
    #[serde(skip)]
    present: HashMap<String, f64>,
}

fn parse(line: &str) -> Option<(u32, String, f64)> {
    let [hour, zone, price] = line.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
        return None;
    };
    let (hour, price): (u32, f64) = (hour.parse().ok()?, price.parse().ok()?);
    (hour < 24 && price.is_finite()).then(|| (hour * 3600, zone.to_owned(), price))
}

impl Policy for CarbonAware {
    fn start(&mut self, start: &Start) -> Result {
        let named = self.prices.as_ref().map(|file| start.config_dir().join(file));
        let path = named.or_else(|| Some(start.data_dir()?.join("prices.csv")));
        let path = path.ok_or_else(|| Error::config("prices", "is needed outside a bundle"))?;
        let mistake = |why: String| Error::config("prices", format!("{}: {why}", path.display()));

        let text = std::fs::read_to_string(&path).map_err(|error| mistake(error.to_string()))?;
        for (index, line) in
            text.lines().enumerate().skip(1).filter(|(_, line)| !line.trim().is_empty())
        {
            let (second, zone, price) = parse(line)
                .ok_or_else(|| mistake(format!("line {} is not hour,zone,price", index + 1)))?;
            self.changes.entry(second).or_default().push((zone, price));
        }
        start.wake_at_start();
        Ok(())
    }

    /// The clock comes in through `wake`, so the scores can be kept between two changes of price.
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }

    fn score(&self, _: &Request, node: Node) -> Option<f64> {
        // A node without a known price comes last.
        Some(
            node.label("zone")
                .and_then(|zone| self.present.get(zone))
                .map_or(f64::MIN, |price| -price),
        )
    }

    fn wake(&mut self, host: &Host) -> Result {
        let now = host.now().seconds();
        let (midnight, second) = ((now / DAY).floor() * DAY, now.rem_euclid(DAY) as u32);
        // Yesterday's late prices hold until today's replace them.
        let in_order = self.changes.range(second + 1..).chain(self.changes.range(..=second));
        self.present = in_order.flat_map(|(_, prices)| prices.iter().cloned()).collect();
        host.drop_all_scores();

        let later_today = self.changes.range(second + 1..).map(|(at, _)| f64::from(*at));
        let tomorrow = self.changes.keys().map(|at| DAY + f64::from(*at));
        if let Some(next) = later_today.chain(tomorrow).next() {
            host.wake_at(Time::from_seconds(midnight + next));
        }
        Ok(())
    }
}

export_policy!(CarbonAware);
