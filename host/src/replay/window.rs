//! The stretch of time over which allocation is averaged. It depends on the workload alone, so that a
//! policy cannot look better by ending sooner or later.

use crate::cluster::{Request, Time};

/// One that has no length stands for the end of the replay.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    /// From the first arrival to the last. After a burst, that would show nothing but the filling.
    pub fn of(requests: &[Request]) -> Self {
        let arrivals = requests.iter().map(|request| request.arrival);
        let (start, mut end) = (arrivals.clone().min().unwrap_or(0), arrivals.max().unwrap_or(0));
        let mut durations = Vec::from_iter(requests.iter().filter_map(|request| request.duration));
        let middle = durations.len() / 2;
        if !durations.is_empty()
            && (end - start).saturating_mul(10) < *durations.select_nth_unstable(middle).1
        {
            let ends = requests
                .iter()
                .filter_map(|request| Some(request.arrival.saturating_add(request.duration?)));
            end = ends.fold(end, Time::max);
        }
        Self { start, end }
    }

    pub fn length(self) -> f64 {
        (self.end - self.start) as f64
    }

    /// How much of the time from `from` to `to` lies in it.
    pub fn overlap(self, from: Time, to: Time) -> f64 {
        (to.min(self.end) - from.max(self.start)).max(0) as f64
    }
}

/// A level that changes in steps, and its mean over a window.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub present: f64,
    since: Time,
    area: f64,
}

impl Level {
    #[inline]
    pub fn set(&mut self, level: f64, now: Time, window: Window) {
        self.area += std::mem::replace(&mut self.present, level)
            * window.overlap(std::mem::replace(&mut self.since, now), now);
    }

    pub fn mean(self, window: Window) -> f64 {
        match window.length() {
            0.0 => self.present,
            length => (self.area + self.present * window.overlap(self.since, window.end)) / length,
        }
    }
}
