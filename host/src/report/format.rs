//! Figures, rounded for reading.

use indicatif::HumanCount;

pub fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// "1 node", "2 nodes".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Three significant digits, but all those before the point.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 => format!("{value:.2e}"),
        _ if value >= 100.0 => count(value.round() as u64),
        size if size >= 100.0 || value.fract() == 0.0 => format!("{:.0}", value + 0.0),
        size => format!("{value:.*}", (2.0 - size.log10().floor()).min(9.0) as usize),
    }
}

/// The unit that suits a duration: its name, and its length in seconds.
pub fn time_unit(seconds: f64) -> (&'static str, f64) {
    const UNITS: [(&str, f64, f64); 6] = [
        ("d", 86400.0, 2.0),
        ("h", 3600.0, 2.0),
        ("min", 60.0, 2.0),
        ("s", 1.0, 1.0),
        ("ms", 1e-3, 1.0),
        ("µs", 1e-6, 1.0),
    ];
    let unit = UNITS
        .iter()
        .find(|(_, length, from)| seconds >= length * from)
        .map(|(name, length, _)| (*name, *length));
    unit.unwrap_or(if seconds == 0.0 { ("s", 1.0) } else { ("ns", 1e-9) })
}

pub fn seconds(seconds: f64) -> String {
    let (unit, length) = time_unit(seconds);
    format!("{} {unit}", figure(seconds / length))
}

pub fn nanos(nanos: Option<f64>) -> String {
    nanos.map_or_else(|| "-".to_owned(), |nanos| seconds(nanos / 1e9))
}

/// An amount of a resource, given in cores, bytes, devices, or its own unit.
pub fn amount(resource: &str, amount: f64) -> String {
    const GIB: f64 = (1u64 << 30) as f64;
    match resource {
        "cpu" => format!("{} cores", figure(amount)),
        "memory" if amount.abs() < GIB => format!("{} MiB", figure(amount * 1024.0 / GIB)),
        "memory" => format!("{} GiB", figure(amount / GIB)),
        "gpu" => format!("{} GPUs", figure(amount)),
        _ => figure(amount),
    }
}
