//! Going through all queues with a few threads, each of which has one connection to the source at a time.

use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use crossdock_cli::{Api, escape_line, print_note};

use super::Queue;
use super::amqp::Amqp;
use super::queue::Mover;
use super::source::Source;
use super::stream::{Copier, Tracking};
use super::stream_reader::{Native, OverAmqp, StreamReader};
use crate::report::Progress;

const WORKERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Task {
    Move,
    Count,
}

pub(super) struct Workers<'a> {
    pub source: &'a Source,
    pub target: &'a Api,
    pub mark: &'a str,
    pub progress: Progress,
}

/// A worker's connection to a vhost, or why it has none. A failure is kept too, so that it costs its time once.
type Slot<'a> = Option<(String, Result<Amqp<'a>, String>)>;

impl<'a> Workers<'a> {
    /// Returns whether any message was moved. A lone worker gets through a limit on connections.
    pub(super) fn sweep(&self, queues: &mut [Queue], task: Task, is_parallel: bool) -> bool {
        let moved = |queues: &[Queue]| queues.iter().map(|queue| queue.moved).sum::<u64>();
        let before = moved(queues);
        let pending = Mutex::new(queues.iter_mut().filter(|queue| !queue.is_done));
        let next = || pending.lock().unwrap_or_else(PoisonError::into_inner).next();
        thread::scope(|scope| {
            for _ in 0..if is_parallel && task == Task::Move { WORKERS } else { 1 } {
                scope.spawn(|| {
                    let mut slot = None;
                    while let Some(queue) = next() {
                        self.visit(queue, task, &mut slot);
                    }
                });
            }
        });
        moved(queues) > before
    }

    fn visit(&self, queue: &mut Queue, task: Task, slot: &mut Slot<'a>) {
        slot.take_if(|(vhost, _)| *vhost != queue.id.vhost);
        let open = || Amqp::open(self.source, &queue.id.vhost).map_err(|error| format!("{error:#}"));
        let amqp = match &mut slot.get_or_insert_with(|| (queue.id.vhost.clone(), open())).1 {
            Ok(amqp) => amqp,
            Err(reason) => return queue.unreached = Some(reason.clone()),
        };
        queue.unreached = None;
        let outcome = match (task, queue.is_stream()) {
            (Task::Move, false) if queue.obstacle.is_none() => {
                Mover { amqp, target: self.target, queue, progress: &self.progress }.run()
            }
            (_, true) => self.visit_stream(amqp, queue, task),
            (_, false) => amqp.depth(&queue.id.name).map(|depth| queue.waiting = depth.unwrap_or(0)),
        };
        queue.is_done = queue.is_stream();
        if let Err(error) = outcome {
            queue.problems.push(format!("{error:#}"));
            queue.is_done = true;
            // Closing gives back all that was not acknowledged.
            *slot = None;
        }
    }

    fn visit_stream(&self, amqp: &mut Amqp<'a>, queue: &mut Queue, task: Task) -> Result<()> {
        let Self { source, target, mark, ref progress } = *self;
        let tracking = Tracking::of(source, queue)?;
        let (id, has_messages) = (queue.id.clone(), queue.waiting > 0);
        let mut work = |reader: &mut dyn StreamReader, last: Option<u64>| {
            queue.waiting = last.map_or(0, |last| last + 1);
            if task == Task::Move && queue.obstacle.is_none() {
                return Copier { target, mark, queue, progress }.run(reader, last, &tracking);
            }
            queue.offsets = if task == Task::Count { tracking.offsets.len() as u64 } else { 0 };
            Ok(())
        };
        if let Some(address) = &source.stream {
            let opened = Native::open(source, address, &id.vhost, &id.name);
            match opened.and_then(|mut reader| Ok((reader.last_offset()?, reader))) {
                Ok((last, mut reader)) => return work(&mut reader, last).map(|()| reader.close()),
                Err(error) => print_note(escape_line(&format!("Reading stream {id} over AMQP: {error:#}"))),
            }
        }
        let mut reader = OverAmqp { amqp, stream: &id.name, has_messages };
        let last = reader.last_offset()?;
        work(&mut reader, last)
    }
}
