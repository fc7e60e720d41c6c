//! Amounts and durations as people write them.

use core::fmt::NumBuffer;

use jiff::{Span, SpanRelativeTo};

use crate::cluster::{SECOND, Time, WHOLE_DEVICE};

/// Amounts are exact as `f64` up to here: 8 PiB of memory.
pub const MAX_AMOUNT: i64 = 1 << 53;
/// The most seconds in a time or a duration: about 280 years.
const MAX_SECONDS: f64 = 9e9;

pub const FOR_SLURM: &str = "read an export of Slurm with `berth import slurm`";

/// What is wrong with a value, as the end of a sentence about it.
pub type Complaint = String;

/// The decimal mark of a file, as inferred from its column separator.
#[derive(Clone, Copy, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Cpu,
    Memory,
    Gpu,
    /// A named resource.
    Count,
    Duration,
}

impl Measure {
    /// How many internal units are in one `unit`. An empty `unit` means a bare number.
    pub fn scale(self, unit: &str) -> Result<f64, Complaint> {
        let scale = match (self, unit) {
            (Self::Cpu | Self::Gpu, "") => Some(1000.0),
            (Self::Cpu | Self::Gpu, "m") | (Self::Count, "") => Some(1.0),
            (Self::Duration, "") => Some(SECOND as f64),
            (Self::Memory, "") => {
                return Err(
                    "has no unit; write 256Gi or 16GB, or give the column a unit in `columns`"
                        .into(),
                );
            }
            (Self::Memory | Self::Count, "m") => return Err("is ambiguous; write Mi or MB".into()),
            (Self::Memory | Self::Count, _) => byte_scale(&unit.to_ascii_lowercase()),
            (Self::Cpu | Self::Gpu, _) => match &*unit.to_ascii_lowercase() {
                "core" | "cores" | "vcpu" | "vcpus" | "gpu" | "gpus" => Some(1000.0),
                "milli" | "millicores" => Some(1.0),
                _ => None,
            },
            (Self::Duration, _) => span_micros(&format!("1{unit}")).map(|micros| micros as f64),
        };
        scale.ok_or_else(|| format!("has the unknown unit `{unit}`"))
    }
}

fn byte_scale(unit: &str) -> Option<f64> {
    if matches!(unit, "b" | "bytes") {
        return Some(1.0);
    }
    let prefix = unit.trim_suffix('b');
    let (letter, base) =
        prefix.strip_suffix('i').map_or((prefix, 1000f64), |letter| (letter, 1024.0));
    let power = ["k", "m", "g", "t", "p"].iter().position(|known| *known == letter)?;
    Some(base.powi(power as i32 + 1))
}

/// Reads an amount in internal units. `bare` is the scale of a number without a unit, if the column
/// has been given one.
pub fn amount(
    text: &str,
    measure: Measure,
    bare: Option<f64>,
    mark: DecimalMark,
) -> Result<i64, Complaint> {
    let unit_start = text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len();
    let (digits, unit) = text.split_at(unit_start);
    // Counts, internal units and MiB are whole numbers, so there "12,288" has a thousands
    // separator.
    let is_fine_grained =
        bare.map_or(measure == Measure::Count, |scale| scale == 1.0 || scale == 1048576.0);
    let whole_only = unit.is_empty() && is_fine_grained;
    let value = number(digits.trim_end(), mark, whole_only)?;
    if value == 0.0 && unit.is_empty() {
        return Ok(0);
    }
    // Slurm's `16384M` is binary, and Kubernetes's is decimal.
    let is_binary = |scale: f64| scale > 1.0 && scale.log2().fract() == 0.0;
    if measure == Measure::Memory
        && unit.len() == 1
        && byte_scale(&unit.to_ascii_lowercase()) > Some(1.0)
        && bare.is_some_and(is_binary)
    {
        let unit = unit.to_uppercase();
        return Err(format!(
            "has the decimal unit {unit} in a column whose unit is binary; write {unit}i or {unit}B, or {FOR_SLURM}"
        ));
    }
    if measure == Measure::Memory && unit.len() == 2 && unit.ends_with(['c', 'n']) {
        return Err(format!("is for each CPU or node; {FOR_SLURM}"));
    }
    let scale = bare.filter(|_| unit.is_empty()).map_or_else(|| measure.scale(unit), Ok)?;
    let exact = value * scale;
    if exact > MAX_AMOUNT as f64 {
        return Err("is too large".into());
    }
    let is_whole = (exact - exact.round()).abs() <= exact * 1e-12;
    if measure == Measure::Count && !is_whole {
        return Err("is not a whole number".into());
    }
    // Round up, so that a tiny amount never becomes zero.
    Ok(if is_whole { exact.round() } else { exact.ceil() } as i64)
}

pub const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

/// Reads a price, with or without the sign of a currency.
pub fn price(text: &str, mark: DecimalMark) -> Result<f64, Complaint> {
    let price = number(
        text.trim_matches(|c: char| CURRENCIES.contains(&c) || c.is_whitespace()),
        mark,
        false,
    )?;
    if price <= crate::config::MAX_PRICE { Ok(price) } else { Err("is too large".into()) }
}

/// Checks that a GPU demand is a share of one device, or whole devices.
pub fn gpu_demand(thousandths: i64) -> Result<i64, Complaint> {
    match thousandths > WHOLE_DEVICE && thousandths % WHOLE_DEVICE != 0 {
        true => {
            Err("is neither whole devices nor a share of one; a share never spans devices".into())
        }
        false => Ok(thousandths),
    }
}

/// Reads a number that is not negative.
fn number(text: &str, mark: DecimalMark, whole_only: bool) -> Result<f64, Complaint> {
    if let Ok(whole) = text.parse::<u64>() {
        return Ok(whole as f64);
    }
    let value: f64 =
        plain_number(text, mark, whole_only)?.parse().map_err(|_| "is not a number")?;
    match value {
        _ if !value.is_finite() => Err("is not a number".into()),
        ..0.0 => Err("is negative".into()),
        _ => Ok(value),
    }
}

/// Rewrites a number without marks between thousands, and with a point before its fraction.
fn plain_number(text: &str, mark: DecimalMark, whole_only: bool) -> Result<String, Complaint> {
    const GROUP_MARKS: [char; 6] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\''];
    let is_grouped = |digits: &str, by: char| {
        let mut groups = digits.split(by);
        let first = groups.next().unwrap_or_default();
        let all_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && all_digits(first)
            && groups.all(|group| group.len() == 3 && all_digits(group))
    };
    let Some(first_mark) = text.chars().find(|c| GROUP_MARKS.contains(c)) else {
        return Ok(text.to_owned());
    };
    let own_mark = if mark == DecimalMark::Point { '.' } else { ',' };
    if is_grouped(text, first_mark) {
        let could_be_fraction =
            matches!(first_mark, ',' | '.') && text.matches(first_mark).count() == 1;
        return match could_be_fraction {
            true if first_mark == own_mark => Ok(text.replace(',', ".")),
            true if !whole_only => Err(format!(
                "is ambiguous; write {} or {}",
                text.replace(first_mark, ""),
                text.replace(first_mark, &own_mark.to_string())
            )),
            _ => Ok(text.replace(first_mark, "")),
        };
    }
    match text.rsplit_once([',', '.']) {
        Some((whole, fraction)) if is_grouped(whole, first_mark) => {
            Ok(format!("{}.{fraction}", whole.replace(first_mark, "")))
        }
        _ => Ok(text.replace(',', ".")),
    }
}

/// Reads seconds, or a span such as `90m`, `1h 30m`, `2d`, `01:30:00` or Slurm's `1-12:00:00`.
pub fn duration(text: &str, bare: Option<f64>, mark: DecimalMark) -> Result<Time, Complaint> {
    let is_bare = text.ends_with(|c: char| c.is_ascii_digit()) && !text.contains(':');
    let micros = if is_bare {
        number(text, mark, false)? * bare.unwrap_or(SECOND as f64)
    } else {
        let with_days = text.split_once('-').filter(|(days, _)| days.parse::<u32>().is_ok());
        let text =
            with_days.map_or_else(|| text.to_owned(), |(days, rest)| format!("{days}d {rest}"));
        span_micros(&text).ok_or("is not a duration, such as 30 (seconds), 90m or 01:30:00")? as f64
    };
    match micros {
        ..0.0 => Err("is negative".into()),
        _ if micros > MAX_SECONDS * SECOND as f64 => {
            Err(format!("is over the limit of {MAX_SECONDS} seconds"))
        }
        _ => Ok(micros.round() as Time),
    }
}

fn span_micros(text: &str) -> Option<i128> {
    let span: Span = text.parse().or_else(|_| text.to_lowercase().parse()).ok()?;
    Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_micros())
}

/// Seconds, with as many decimals as they need.
pub fn seconds_text(time: Time, out: &mut String) {
    let mut buffer = NumBuffer::new();
    out.push_str((time / SECOND).format_into(&mut buffer));
    if time % SECOND != 0 {
        out.push('.');
        out.push_str((SECOND + time % SECOND).format_into(&mut buffer)[1..].trim_end_matches('0'));
    }
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::Measure::{Count, Cpu, Gpu, Memory};
    use super::*;

    #[test]
    fn amounts() {
        for (text, measure, mark, expected) in [
            ("64", Cpu, Point, Ok(64_000)),
            ("0.5", Cpu, Point, Ok(500)),
            ("500m", Cpu, Point, Ok(500)),
            ("1.1", Cpu, Point, Ok(1100)),
            ("1,250", Cpu, Comma, Ok(1250)),
            ("0.0001", Cpu, Point, Ok(1)),
            ("1,234.5", Cpu, Point, Ok(1_234_500)),
            ("1.234,5", Cpu, Comma, Ok(1_234_500)),
            ("0,46", Gpu, Comma, Ok(460)),
            ("256Gi", Memory, Point, Ok(256 << 30)),
            ("512 MiB", Memory, Point, Ok(512 << 20)),
            ("16gb", Memory, Point, Ok(16_000_000_000)),
            ("0", Memory, Point, Ok(0)),
            ("1e3", Count, Point, Ok(1000)),
            ("1,250", Cpu, Point, Err("ambiguous")),
            ("1.250", Cpu, Comma, Err("ambiguous")),
            ("512", Memory, Point, Err("no unit")),
            ("512m", Memory, Point, Err("ambiguous")),
            ("-1", Cpu, Point, Err("negative")),
            ("nan", Cpu, Point, Err("not a number")),
            ("1e30", Cpu, Point, Err("too large")),
            ("1.5", Count, Point, Err("whole")),
        ] {
            match (amount(text, measure, None, mark), expected) {
                (Err(complaint), Err(part)) => {
                    assert!(complaint.contains(part), "{text} {complaint}")
                }
                (read, expected) => assert_eq!(read, expected.map_err(String::from), "{text}"),
            }
        }
    }

    #[test]
    fn durations() {
        for (text, seconds) in [
            ("90", 90),
            ("90m", 5400),
            ("1.5h", 5400),
            ("2d", 172_800),
            ("01:30:00", 5400),
            ("1-00:00:01", 86_401),
        ] {
            assert_eq!(duration(text, None, Point), Ok(seconds * SECOND), "{text}");
        }
        assert_eq!(duration("-1s", None, Point), Err("is negative".into()));
    }
}
