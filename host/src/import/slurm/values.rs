//! Times, durations and amounts as Slurm prints them.

use crate::input::Timestamps;
use crate::units::MAX_AMOUNT;

pub type Seconds = i64;
/// What is wrong with a value, as the end of a sentence about it.
pub type Parsed<T> = Result<T, &'static str>;

pub const MIB: u64 = 1 << 20;
/// No time since 1970, and no duration, in one of Berth's tables is longer.
const MAX_SECONDS: Seconds = 9_000_000_000;

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Seconds since 1970. A time that names no zone is taken as UTC.
pub fn time(text: &str) -> Parsed<Option<Seconds>> {
    if is_any(text, &["", "Unknown", "None"]) {
        return Ok(None);
    }
    let seconds = match text.len() {
        // This is what `SLURM_TIME_FORMAT=%s` prints.
        10 => text.parse().ok(),
        11.. => Timestamps::default().read(text).map(|time| time.as_second()),
        _ => None,
    };
    seconds
        .filter(|seconds| (0..=MAX_SECONDS).contains(seconds))
        .map(Some)
        .ok_or("is not a time such as 2024-01-31T13:00:00")
}

/// Reads `[DAYS-]HH:MM:SS` or `MM:SS`. A bare number counts in units of `bare`.
pub fn duration(text: &str, bare: Seconds) -> Parsed<Option<Seconds>> {
    if is_any(text, &["", "UNLIMITED", "Partition_Limit", "INVALID"]) {
        return Ok(None);
    }
    let number = |digits: &str| digits.parse::<u32>().ok().map(Seconds::from);
    let read = || {
        let (days, clock) = text.split_once('-').map_or((None, text), |(d, rest)| (Some(d), rest));
        let parts: Vec<_> = clock.split(':').map(number).collect::<Option<_>>()?;
        match (days, &parts[..]) {
            (None, [units]) => Some(units * bare),
            (None, [minutes, seconds]) => Some(minutes * 60 + seconds),
            (_, [hours, minutes, seconds]) => {
                Some(((days.map_or(Some(0), number)? * 24 + hours) * 60 + minutes) * 60 + seconds)
            }
            _ => None,
        }
    };
    read()
        .filter(|seconds| *seconds <= MAX_SECONDS)
        .map(Some)
        .ok_or("is not a duration such as 1-12:00:00")
}

/// A number whose suffix is a power of 1024. Without one, it counts in units of `bare`.
fn scaled(text: &str, bare: u64) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = match &text[digits.len()..] {
        "" => bare,
        suffix => {
            let suffixes = ["K", "M", "G", "T", "P"];
            1024 << (10 * suffixes.iter().position(|known| known.eq_ignore_ascii_case(suffix))?)
        }
    };
    let amount = digits.parse::<f64>().ok()? * scale as f64;
    (0.0..=MAX_AMOUNT as f64).contains(&amount).then_some(amount.round() as u64)
}

/// Slurm shortens counts too, so 2,048 nodes can be `2K`.
pub fn count(text: &str) -> Parsed<u64> {
    scaled(text, 1).filter(|count| *count <= u32::MAX.into()).ok_or("is not a count")
}

/// Bytes, from a number that is MiB unless it has a suffix.
pub fn memory(text: &str) -> Parsed<u64> {
    scaled(text, MIB).ok_or("is not an amount of memory such as 4000M")
}

/// The bytes of a `ReqMem`, which before Slurm 21.08 ends in `c` or `n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestedMemory {
    PerCpu(u64),
    PerNode(u64),
    Total(u64),
}

impl RequestedMemory {
    pub fn parse(text: &str) -> Parsed<Self> {
        match (text.strip_suffix(['c', 'C']), text.strip_suffix(['n', 'N'])) {
            (Some(amount), _) => memory(amount).map(Self::PerCpu),
            (_, Some(amount)) => memory(amount).map(Self::PerNode),
            // Slurm prints `0?` for a job that has no memory on record.
            _ if matches!(text, "" | "0?") => Ok(Self::Total(0)),
            _ => memory(text).map(Self::Total),
        }
    }

    pub fn total(self, cpus: u64, nodes: u64) -> u64 {
        match self {
            Self::PerCpu(bytes) => bytes.saturating_mul(cpus),
            Self::PerNode(bytes) => bytes.saturating_mul(nodes),
            Self::Total(bytes) => bytes,
        }
    }
}

/// A list of trackable resources, such as `cpu=4,mem=16G,gres/gpu:a100=2`.
#[derive(Debug, Default, PartialEq)]
pub struct Tres<'a> {
    pub cpus: Option<u64>,
    pub memory: Option<u64>,
    pub nodes: Option<u64>,
    pub gpus: Option<u64>,
    pub gpu_models: Vec<&'a str>,
    /// It has a licence, or a generic resource that is no GPU.
    pub has_others: bool,
}

impl<'a> Tres<'a> {
    pub fn parse(text: &'a str) -> Parsed<Self> {
        Self::read(text).ok_or("is not a list of resources such as cpu=4,mem=16G,gres/gpu=1")
    }

    fn read(text: &'a str) -> Option<Self> {
        let (mut tres, mut typed_gpus) = (Self::default(), None);
        for entry in text.split(',').filter(|entry| !entry.is_empty()) {
            let (name, value) = entry.split_once('=')?;
            match name.split_once(':').unwrap_or((name, "")) {
                ("cpu", _) => tres.cpus = Some(count(value).ok()?),
                ("mem", _) => tres.memory = Some(memory(value).ok()?),
                ("node", _) => tres.nodes = Some(count(value).ok()?),
                ("gres/gpu", "") => tres.gpus = Some(count(value).ok()?),
                ("gres/gpu", model) => {
                    *typed_gpus.get_or_insert(0) += count(value).ok()?;
                    tres.gpu_models.push(model);
                }
                // These two measure use, and nothing is allocated by them.
                ("gres/gpumem" | "gres/gpuutil", _) => {}
                _ => tres.has_others |= name.starts_with("gres/") || name.starts_with("license/"),
            }
        }
        // The untyped entry already counts the GPUs of every type.
        tres.gpus = tres.gpus.max(typed_gpus);
        Some(tres)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times() {
        for (text, expected) in [
            ("2024-01-31T13:00:00", Some(Some(1_706_706_000))),
            ("2024-01-31 13:00:00", Some(Some(1_706_706_000))),
            ("2024-01-31T14:00:00+01:00", Some(Some(1_706_706_000))),
            ("1706706000", Some(Some(1_706_706_000))),
            ("Unknown", Some(None)),
            ("None", Some(None)),
            ("2024-01-31", None),
            ("2024-02-31T13:00:00", None),
            ("Ystday 13:00", None),
            ("12", None),
        ] {
            assert_eq!(time(text).ok(), expected, "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, expected) in [
            ("00:00:00", Some(Some(0))),
            ("01:02:03", Some(Some(3723))),
            ("365-00:00:01", Some(Some(31_536_001))),
            ("10:30", Some(Some(630))),
            ("90", Some(Some(5400))),
            ("UNLIMITED", Some(None)),
            ("Partition_Limit", Some(None)),
            ("1-12", None),
            ("-00:00:01", None),
            ("1:2:3:4", None),
            ("4000000000-00:00:00", None),
        ] {
            assert_eq!(duration(text, 60).ok(), expected, "{text}");
        }
    }

    #[test]
    fn requested_memory_of_six_cpus_on_two_nodes() {
        for (text, mib) in [
            ("4000Mc", Some(24_000)),
            ("64Gn", Some(131_072)),
            ("62.50G", Some(64_000)),
            ("1T", Some(1 << 20)),
            ("2048K", Some(2)),
            ("500", Some(500)),
            ("0n", Some(0)),
            ("0?", Some(0)),
            ("-1G", None),
            ("nan", None),
            ("4X", None),
        ] {
            let total = RequestedMemory::parse(text).map(|memory| memory.total(6, 2) / MIB);
            assert_eq!(total.ok(), mib, "{text}");
        }
    }

    #[test]
    fn trackable_resources() {
        let tres = Tres::parse("billing=9,cpu=2K,mem=1.50G,node=2,energy=18446744073709551614");
        let (cpus, memory, nodes) = (Some(2048), Some(1536 * MIB), Some(2));
        assert_eq!(tres, Ok(Tres { cpus, memory, nodes, ..Tres::default() }));
        for (text, gpus, models, has_others) in [
            ("", None, &[][..], false),
            ("gres/gpu=4", Some(4), &[], false),
            ("gres/gpu:a100=4,gres/gpu=4", Some(4), &["a100"], false),
            ("gres/gpu:a100=1,gres/gpu:1g.5gb=2", Some(3), &["a100", "1g.5gb"], false),
            ("gres/gpumem=8G,gres/gpuutil=90", None, &[], false),
            ("gres/shard=2", None, &[], true),
            ("license/matlab=1", None, &[], true),
        ] {
            let expected = Tres { gpus, gpu_models: models.into(), has_others, ..Tres::default() };
            assert_eq!(Tres::parse(text), Ok(expected), "{text}");
        }
        assert!(["cpu", "cpu=x", "mem=4Q"].iter().all(|text| Tres::parse(text).is_err()));
    }
}
