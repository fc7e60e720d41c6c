//! What a `JobID` says that its row is.

use super::values::Parsed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobId<'a> {
    /// `7`, or `7_3` in an array.
    Job,
    /// `7+1` is a component of the heterogeneous job `7`.
    Component { leader: &'a str },
    /// `7.batch` and `7.0` ran within what job `7` was given.
    Step,
    /// `7_[1-9]` stands for the jobs of an array that have not started.
    UnstartedArray { jobs: u64 },
}

impl<'a> JobId<'a> {
    pub fn parse(text: &'a str) -> Parsed<Self> {
        Self::read(text).ok_or("is not a job id such as 7, 7_3 or 7+1")
    }

    fn read(text: &'a str) -> Option<Self> {
        let is_number = |digits: &str| digits.parse::<u64>().is_ok() && !digits.starts_with('+');
        if let Some((array, indices)) = text.split_once("_[") {
            return is_number(array).then(|| Self::UnstartedArray { jobs: array_size(indices) });
        }
        let (job, step) = text.split_once('.').unzip();
        let job = job.unwrap_or(text);
        let (leader, index) = job.split_once(['_', '+']).unwrap_or((job, "0"));
        (is_number(leader) && is_number(index)).then_some(match step {
            Some(_) => Self::Step,
            None if job.contains('+') => Self::Component { leader },
            None => Self::Job,
        })
    }
}

/// Counts indices such as `1-9:2,12%4]`. `sacct` cuts a long list short, and what is left of its
/// last range then counts as one.
fn array_size(indices: &str) -> u64 {
    let size = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-')?;
        let [first, last, step] = [first, last, step].map(|number| number.parse::<u32>().ok());
        Some(u64::from(last?.checked_sub(first?)?.checked_div(step?)?) + 1)
    };
    let ranges = indices.split(['%', ']']).next().unwrap_or_default();
    ranges.split(',').map(|range| size(range).unwrap_or(1)).sum()
}

#[cfg(test)]
mod tests {
    use super::JobId::{self, *};

    #[test]
    fn job_ids() {
        for (text, expected) in [
            ("7", Some(Job)),
            ("7_3", Some(Job)),
            ("7+1", Some(Component { leader: "7" })),
            ("7.batch", Some(Step)),
            ("7_3.0", Some(Step)),
            ("7+1.extern", Some(Step)),
            ("7.0+1", Some(Step)),
            ("7_[1-9]", Some(UnstartedArray { jobs: 9 })),
            ("7_[1-9:2,12%4]", Some(UnstartedArray { jobs: 6 })),
            ("7_[1,3,5-...]", Some(UnstartedArray { jobs: 3 })),
            ("", None),
            ("+7", None),
            ("7_", None),
            ("Total", None),
        ] {
            assert_eq!(JobId::parse(text).ok(), expected, "{text}");
        }
    }
}
