//! A few threads that share a list of jobs. Each has at most one connection to each broker.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use anyhow::Result;

use super::remoting::Connection;
use super::source::Broker;

const WORKERS: usize = 4;

#[derive(Default)]
pub(super) struct Connections(BTreeMap<String, Connection>);

impl Connections {
    pub(super) fn to(&mut self, broker: &Broker) -> &mut Connection {
        self.0.entry(broker.name.clone()).or_insert_with(|| broker.connection.sibling())
    }
}

/// Returns the results in the order of the jobs. After an error no further job starts.
pub(super) fn each<'a, J: Sync, T: Send>(
    jobs: &'a [J],
    run: impl Fn(&'a J, &mut Connections) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let (mut connections, mut done) = (Connections::default(), Vec::new());
        while let index = next.fetch_add(1, Relaxed)
            && let Some(job) = jobs.get(index)
        {
            done.push((index, run(job, &mut connections).inspect_err(|_| next.store(jobs.len(), Relaxed))?));
        }
        anyhow::Ok(done)
    };
    let shares = thread::scope(|scope| {
        [(); WORKERS]
            .map(|()| scope.spawn(work))
            .map(|worker| worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    let mut done: Vec<_> = shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    done.sort_unstable_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
