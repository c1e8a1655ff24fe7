//! Pulls, on which push and lite consumers are built.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::topics::Pulled;
use crossdock_core::topics::{GroupMember, MessageFilter, Pull, PulledMessage, Selector};

use super::{filters, retry_queue, send_back};
use crate::admin::groups;
use crate::admin::topics::{self, READ};
use crate::codec::frame::Frame;
use crate::codec::reply::{Body, Reply};
use crate::fault::{Code, Result};
use crate::names::group_of_retries;
use crate::outbound::{self, Outbound};
use crate::session::{Mode, Session};

const HAS_COMMIT: i32 = 1;
const WAITS: i32 = 2;
const HAS_FILTER: i32 = 4;

pub(crate) struct PullRequest {
    pub group: String,
    topic: String,
    queue: u16,
    pub offset: u64,
    pub most: usize,
    pub wait: Duration,
    pub commit: Option<u64>,
    /// `None` if it is the heartbeat's.
    selector: Option<Box<Selector>>,
    is_sql: bool,
}

impl PullRequest {
    #[inline]
    pub(crate) fn of(frame: &Frame<'_>) -> Result<Self> {
        let flags: i32 = frame.optional_number("sysFlag")?.unwrap_or(0);
        let if_flagged = |flag, name| match flags & flag {
            0 => Ok(None),
            _ => frame.optional_number::<i64>(name).map(|number| number.and_then(|it| u64::try_from(it).ok())),
        };
        let (topic, kind) = (frame.text("topic")?, frame.optional("expressionType"));
        Ok(Self {
            group: frame.text("consumerGroup")?.into(),
            topic: topic.into(),
            queue: frame.number("queueId")?,
            offset: frame.number::<i64>("queueOffset")?.max(0) as u64,
            most: frame.optional_number("maxMsgNums")?.unwrap_or(32),
            wait: Duration::from_millis(if_flagged(WAITS, "suspendTimeoutMillis")?.unwrap_or(0)),
            commit: if_flagged(HAS_COMMIT, "commitOffset")?,
            selector: (flags & HAS_FILTER != 0)
                .then(|| Box::new(filters::selector(kind, frame.optional("subscription")))),
            is_sql: filters::is_sql(kind),
        })
    }
}

pub(super) fn reply(code: Code, next: u64, offsets: Range<u64>) -> Reply {
    let reply = Reply::new(code).number("nextBeginOffset", next).number("minOffset", offsets.start);
    reply.number("maxOffset", offsets.end).number("suggestWhichBrokerId", 0u8)
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice while it waits")]
pub(crate) fn pull(session: Arc<Session>, mut request: PullRequest) -> impl Future<Output = Result<Reply>> {
    async move {
        if !session.listener.settings.auto_create_groups {
            Box::pin(groups::require_declared(&session, &request.group, &request.topic)).await?;
        }
        groups::require_enabled(&session, &request.group)?;
        if group_of_retries(&request.topic).is_some() {
            return Box::pin(retry_queue::pull(&session, &request)).await;
        }
        outbound::check_topic(&request.topic)?;
        topics::require(&session, &request.topic, READ)?;
        filters::require_allowed(&session, request.is_sql)?;
        let given = request.selector.take().map(|it| *it);
        let filter = match given.or_else(|| filters::subscribed(&session, &request.group, &request.topic)) {
            Some(Selector::All) => MessageFilter::default(),
            // A client checks tags itself, but not a condition.
            None if !request.is_sql => MessageFilter::default(),
            selector => match Box::pin(find_filter(&session, &request, selector)).await? {
                Some(filter) => filter,
                None => return Ok(reply(Code::NothingNew, request.offset, 0..request.offset)),
            },
        };

        let is_broadcast = session.state.lock().groups.get(&request.group).is_some_and(|group| group.is_broadcast);
        let name = session.client_id();
        let mut pull = Pull::new(request.queue, request.offset, request.most);
        (pull.wait, pull.commit, pull.filter) = (request.wait, request.commit, &filter);
        if !is_broadcast {
            pull.member = Some(GroupMember { group: &request.group, name: &name });
            session.set_mode(&request.group, &request.topic, Mode::Pull);
        }
        let pulled = session.topics().pull(&request.topic, &pull).await?;
        answer(&session, &mut request, pulled, is_broadcast).await
    }
}

async fn answer(session: &Session, request: &mut PullRequest, pulled: Pulled, is_broadcast: bool) -> Result<Reply> {
    let outbound = |PulledMessage { offset, retries, message, .. }| {
        Outbound::new(message, (request.queue, offset), retries, session)
    };
    let mut messages: Vec<_> = pulled.messages.into_iter().map(outbound).collect();
    if messages.iter().any(|message| message.check(session).is_err()) {
        let group = (!is_broadcast).then_some(&*request.group);
        messages = Box::pin(send_back::set_unreadable_aside(session, &request.topic, group, messages)).await?;
    }
    let code = match () {
        () if pulled.is_moved => Code::OffsetMoved,
        () if !messages.is_empty() => Code::Success,
        () if pulled.next > request.offset => Code::NothingMatched,
        () => Code::NothingNew,
    };
    session.listener.figures.count_pulled(messages.len());
    Ok(reply(code, pulled.next, pulled.offsets).with_body(Body::Messages(std::mem::take(&mut request.topic), messages)))
}

/// `None` if the pull has waited for its subscription in vain.
async fn find_filter(
    session: &Session,
    request: &PullRequest,
    selector: Option<Selector>,
) -> Result<Option<MessageFilter>> {
    const LONGEST_WAIT: Duration = Duration::from_secs(5);
    let selector = match selector {
        Some(selector) => selector,
        None => match tokio::time::timeout(
            LONGEST_WAIT,
            filters::await_subscription(session, &request.group, &request.topic),
        )
        .await
        {
            Ok(selector) => selector,
            Err(_) => return Ok(None),
        },
    };
    filters::parse(session, selector).await.map(Some)
}
