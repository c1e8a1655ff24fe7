//! Which code handles which request.

use std::sync::Arc;

use crate::admin::{broker, clients, groups, topics};
use crate::codec::frame::Frame;
use crate::codec::reply::Reply;
use crate::connection::Connection;
use crate::consume::{assignment, filters, locks, offsets, pop, pull, send_back};
use crate::fault::{Code, Refusal, Result};
use crate::produce::send::Preparation;
use crate::produce::{pending, reply};
use crate::session::Session;
use crate::{look_up, route};

/// A request that has left the input, and so can wait.
pub(crate) type Request = Frame<'static>;

pub(crate) const SEND: i32 = 10;
pub(crate) const SHORT_SEND: i32 = 310;
pub(crate) const SEND_BATCH: i32 = 320;
pub(crate) const SHORT_REPLY: i32 = 325;
pub(crate) const HEARTBEAT: i32 = 34;
pub(crate) const UNREGISTER: i32 = 35;
pub(crate) const PULL: i32 = 11;
pub(crate) const LITE_PULL: i32 = 361;
pub(crate) const POP: i32 = 200_050;

impl Connection {
    /// Returns what a send needs first. Its frame then stays in the input, so that later sends do not overtake it.
    #[inline]
    pub(crate) fn dispatch(&mut self, frame: Frame<'_>) -> Option<Preparation> {
        let asker = frame.asker();
        match frame.code {
            SEND | SHORT_SEND | SEND_BATCH => return self.send(&frame),
            PULL | LITE_PULL => match pull::PullRequest::of(&frame) {
                Ok(request) => self.poll(asker, pull::pull(self.session.clone(), request)),
                Err(refusal) => self.respond(asker, Err(refusal)),
            },
            POP => {
                let (session, request) = (self.session.clone(), Box::new(frame.into_owned()));
                self.poll(asker, async move { pop::pop(&session, &request).await });
            }
            HEARTBEAT => {
                let outcome = self.heartbeat(&frame);
                self.respond(asker, outcome);
            }
            UNREGISTER => self.unregister(&frame),
            _ => self.call(asker, run(self.session.clone(), Box::new(frame.into_owned()))),
        }
        None
    }
}

async fn run(session: Arc<Session>, request: Box<Request>) -> Result<Reply> {
    let (session, request) = (&*session, &*request);
    // Each is boxed, so that a small request does not take the room of the largest.
    let handler: futures_util::future::BoxFuture<'_, Result<Reply>> = match request.code {
        105 => Box::pin(route::route(session, request)),

        37 => Box::pin(pending::end_transaction(session, request)),
        370 => Box::pin(pending::recall(session, request)),
        324 | SHORT_REPLY => Box::pin(reply::pass_on(session, request)),

        14 => Box::pin(offsets::committed(session, request)),
        15 => Box::pin(offsets::commit(session, request)),
        29 => Box::pin(offsets::at_time(session, request)),
        30 => Box::pin(offsets::end(session, request)),
        31 => Box::pin(offsets::first(session, request)),
        32 => Box::pin(offsets::first_arrival(session, request)),
        36 => Box::pin(send_back::send_back(session, request)),
        38 => Box::pin(assignment::members(session, request)),
        41 => Box::pin(locks::lock(session, request)),
        42 => Box::pin(locks::unlock(session, request)),
        46 => Box::pin(filters::check(session, request)),
        400 => Box::pin(assignment::assign(session, request)),
        200_051 => Box::pin(pop::acknowledge(session, request)),
        200_053 => Box::pin(pop::hide(session, request)),

        12 => Box::pin(look_up::by_key(session, request)),
        33 => Box::pin(look_up::by_number(session, request)),

        17 => Box::pin(topics::declare(session, request)),
        21 => Box::pin(topics::all_settings(session)),
        202 => Box::pin(topics::offsets(session, request)),
        206 | 224 => return Ok(topics::names(session)),
        215 => Box::pin(topics::delete(session, request)),
        // The name server's part of a deletion. A route goes with its topic.
        216 => return Ok(Reply::success()),
        315 => Box::pin(topics::rates(session, request)),
        351 => Box::pin(topics::settings(session, request)),

        43 => Box::pin(groups::all_offsets(session)),
        200 => Box::pin(groups::configure(session, request)),
        201 => Box::pin(groups::all_settings(session)),
        207 => Box::pin(groups::delete(session, request)),
        208 => Box::pin(groups::progress(session, request)),
        222 => Box::pin(groups::reset(session, request)),
        300 => Box::pin(groups::of_topic(session, request)),
        343 => Box::pin(groups::topics(session, request)),
        352 => Box::pin(groups::settings(session, request)),
        401 => Box::pin(groups::set_mode(session, request)),

        203 => Box::pin(clients::consumers(session, request)),
        204 => Box::pin(clients::producers(session, request)),
        307 => Box::pin(clients::running_info(session, request)),
        309 => Box::pin(clients::consume_directly(session, request)),
        328 => Box::pin(clients::all_producers(session)),

        26 => return Ok(broker::settings(session)),
        28 => return Ok(broker::figures(session)),
        61 => Box::pin(groups::waiting(session)),
        106 => return Ok(route::cluster(session)),

        other => return Err(Refusal::new(Code::UnknownRequest, format!("request type {other} not supported"))),
    };
    handler.await
}
