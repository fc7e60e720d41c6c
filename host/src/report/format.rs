//! Figures, rounded for reading.

use indicatif::HumanCount;

pub fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Formats a count with its noun: "1 node", "2 nodes".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Rounds to three significant digits, but keeps every digit before the decimal point.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 => format!("{value:.2e}"),
        _ if value >= 100.0 => count(value.round() as u64),
        size if size >= 100.0 || value.fract() == 0.0 => format!("{:.0}", value + 0.0),
        size => format!("{value:.*}", (2.0 - size.log10().floor()).min(9.0) as usize),
    }
}

/// Rounds to `digits` significant digits, but keeps every digit before the decimal point.
pub fn significant(value: f64, digits: usize) -> String {
    let whole_digits = value.abs().log10() as usize + 1;
    let is_plain = value == 0.0 || (1e-9..1e18).contains(&value.abs());
    let digits = if is_plain { digits.max(whole_digits) } else { digits };
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if is_plain { rounded.to_string() } else { format!("{rounded:e}") }
}

/// The fewest significant digits, from 7, with which values that differ also print differently.
pub fn digits_to_tell_apart(values: &[f64]) -> usize {
    const EXACT: usize = 17;
    let mut distinct = values.to_vec();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    let tells_apart = |digits: &usize| {
        distinct
            .windows(2)
            .all(|pair| significant(pair[0], *digits) != significant(pair[1], *digits))
    };
    (7..EXACT).find(tells_apart).unwrap_or(EXACT)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_get_as_many_digits_as_tell_them_apart() {
        for (values, expected) in [
            ([1.0 / 3.0, 175.0], ["0.3333333", "175"]),
            ([1e9 + 1.0, 1e9 + 2.0], ["1000000001", "1000000002"]),
            ([1e9 + 0.25, 1e9 + 0.5], ["1000000000.2", "1000000000.5"]),
            ([-0.5, -0.500_000_000_001], ["-0.5", "-0.500000000001"]),
            ([1e300, 2.5e-300], ["1e300", "2.5e-300"]),
            ([0.0, 0.0], ["0", "0"]),
        ] {
            let digits = digits_to_tell_apart(&values);
            assert_eq!(values.map(|value| significant(value, digits)), expected);
        }
    }
}
