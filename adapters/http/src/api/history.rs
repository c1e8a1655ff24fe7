//! The past samples that RabbitMQ's `lengths_age` and `msg_rates_age` ask for.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crossdock_core::admin::Figures;

use crate::caller::Caller;
use crate::error::{ApiError, Result};

const MAX_SAMPLES: u64 = 1500;

/// Figures with their times in milliseconds since the Unix epoch, the newest first.
pub(super) type Samples = Vec<(u64, Figures)>;

#[derive(Default)]
pub(super) struct Charts {
    pub lengths: Option<Samples>,
    pub rates: Option<Samples>,
}

impl Charts {
    pub(super) fn of_queue(caller: &Caller, vhost: &str, name: &str) -> Result<Self> {
        let Some(ranges) = Ranges::of(caller)? else { return Ok(Self::default()) };
        Ok(ranges.fill(caller.admin.queue_history(vhost, name, &ranges.ages())?))
    }

    pub(super) async fn of_vhosts(caller: &Caller, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let Some(ranges) = Ranges::of(caller)? else { return Ok(Self::default()) };
        let names = caller.admin.vhosts().into_iter().map(|spec| Arc::from(spec.name));
        let names = names.filter(|name: &Arc<str>| wanted(name)).collect();
        Ok(ranges.fill(caller.admin.vhost_history(names, &ranges.ages()).await))
    }
}

struct Ranges {
    now: u64,
    /// The times for lengths, and those for rates.
    times: [Option<Vec<u64>>; 2],
}

impl Ranges {
    fn of(caller: &Caller) -> Result<Option<Self>> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let times = [times(caller, "lengths", now)?, times(caller, "msg_rates", now)?];
        Ok(times.iter().any(Option::is_some).then_some(Self { now, times }))
    }

    fn ages(&self) -> Vec<Duration> {
        self.times.iter().flatten().flatten().map(|time| Duration::from_millis(self.now - time)).collect()
    }

    fn fill(&self, figures: Vec<Option<Figures>>) -> Charts {
        let mut figures = figures.into_iter();
        let [lengths, rates] = self.times.each_ref().map(|times| {
            let found = times.as_ref()?.iter().zip(&mut figures);
            Some(found.filter_map(|(&time, figures)| Some((time, figures?))).collect())
        });
        Charts { lengths, rates }
    }
}

/// Whole multiples of the increment, so that a sample is the same each time that it is asked for.
fn times(caller: &Caller, prefix: &str, now: u64) -> Result<Option<Vec<u64>>> {
    let seconds = |suffix| {
        let name = format!("{prefix}_{suffix}");
        let parse = |text: &str| text.parse::<u32>().ok().filter(|&seconds| seconds > 0).map(u64::from);
        let refusal = || ApiError::bad_request(format!("'{name}' must be a whole number of seconds, at least 1"));
        caller.query(&name).map(|text| parse(text).ok_or_else(refusal)).transpose()
    };
    let (Some(age), Some(step)) = (seconds("age")?, seconds("incr")?) else { return Ok(None) };
    if age / step > MAX_SAMPLES {
        return Err(ApiError::bad_request(format!("at most {MAX_SAMPLES} samples can be had: raise '{prefix}_incr'")));
    }
    let newest = now - now % (step * 1000);
    Ok(Some((0..=age / step).filter_map(|index| newest.checked_sub(index * step * 1000)).collect()))
}
