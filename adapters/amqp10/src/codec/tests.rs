use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Outcome};
use fe2o3_amqp_types::performatives;
use fe2o3_amqp_types::transaction::TransactionalState;

use super::frame::{self, AMQP, Frame, MAX_FRAME};
use super::state::{Answer, Verdict};
use super::transfer::{self, Disposition, Flow, LinkFlow, TRANSFER_HEAD_LEN, Transfer};
use crate::fault::{DECODE_ERROR, FRAMING_ERROR, NOT_FOUND};

fn performative(wire: &[u8]) -> frame::Performative<'_> {
    Frame::split(wire).unwrap().unwrap().performative().unwrap()
}

#[test]
fn frame_cut_at_any_byte_is_decoded_once_the_rest_arrives() {
    let mut wire = Vec::new();
    transfer::begin_transfer(&mut wire, 7, 3, 70_000, true, false);
    assert_eq!(wire.len(), TRANSFER_HEAD_LEN);
    wire.extend(b"payload");
    frame::set_len(&mut wire, 0, TRANSFER_HEAD_LEN + 7);
    for cut in 0..wire.len() {
        assert_eq!(Frame::split(&wire[..cut]), Ok(None), "cut at byte {cut}");
    }
    let read = performative(&wire);
    let ours = Transfer::read(read.fields).unwrap();
    assert_eq!((ours.handle, ours.delivery_id, ours.is_settled, ours.has_more), (3, Some(70_000), true, false));
    let theirs: performatives::Transfer = read.decode("transfer").unwrap();
    assert_eq!(
        (theirs.handle.0, theirs.delivery_id, theirs.settled, read.payload),
        (3, Some(70_000), Some(true), &b"payload"[..])
    );
}

#[test]
fn oversized_or_impossible_frame_is_refused_by_its_header() {
    for (len, offset) in [(MAX_FRAME as u32 + 1, 2), (8, 1), (8, 3), (0, 2)] {
        let header = [&len.to_be_bytes()[..], &[offset, 0, 0, 0]].concat();
        assert_eq!(Frame::split(&header).unwrap_err().condition(), FRAMING_ERROR);
    }
}

#[test]
fn flow_and_answers_read_the_same_in_the_library() {
    let link = LinkFlow { handle: 1, delivery_count: u32::MAX, credit: 300, drains: true };
    let flow =
        Flow { next_incoming_id: 5, incoming_window: 9, next_outgoing_id: 0, link: Some(link), wants_echo: false };
    let mut wire = Vec::new();
    flow.write(&mut wire, 0);
    assert_eq!(Flow::read(performative(&wire).fields), Some(flow));
    let theirs: performatives::Flow = performative(&wire).decode("flow").unwrap();
    assert_eq!((theirs.delivery_count, theirs.link_credit, theirs.drain), (Some(u32::MAX), Some(300), true));

    wire.clear();
    transfer::write_answer(
        &mut wire,
        0,
        (4, 6),
        Answer::InTransaction(b"t", &Answer::Rejected(&NOT_FOUND.because("gone"))),
    );
    let theirs: performatives::Disposition = performative(&wire).decode("disposition").unwrap();
    let Some(DeliveryState::TransactionalState(TransactionalState {
        outcome: Some(Outcome::Rejected(rejected)), ..
    })) = theirs.state
    else {
        panic!("{theirs:?}")
    };
    assert_eq!((theirs.first, theirs.last, rejected.error.unwrap().description), (4, Some(6), Some("gone".into())));
}

#[test]
fn modified_outcome_is_read_from_inside_a_transaction() {
    let modified = Modified { delivery_failed: Some(true), undeliverable_here: None, message_annotations: None };
    let state = TransactionalState { txn_id: b"t1".to_vec().into(), outcome: Some(Outcome::Modified(modified)) };
    let state = Some(DeliveryState::TransactionalState(state));
    let sent = performatives::Disposition {
        role: Role::Receiver,
        first: 2,
        last: None,
        settled: true,
        state,
        batchable: false,
    };
    let mut wire = Vec::new();
    frame::write_encoded(&mut wire, AMQP, 0, &sent);
    let Disposition { first, last, state, .. } = Disposition::read(performative(&wire).fields).unwrap();
    assert_eq!((first, last, state.transaction), (2, 2, Some(&b"t1"[..])));
    assert!(matches!(state.outcome, Some(Verdict::Modified { has_failed: true, is_undeliverable: false, .. })));
}

#[test]
fn deep_nesting_never_reaches_the_library() {
    let nested = (0..10_000).fold(vec![0x45], |inner: Vec<u8>, _| {
        [&[0xd0][..], &(inner.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &inner].concat()
    });
    let mut wire = Vec::new();
    frame::write(&mut wire, AMQP, 0, |out| out.extend([&[0, 0x53, frame::OPEN][..], &nested].concat()));
    assert_eq!(performative(&wire).decode::<performatives::Open>("open").unwrap_err().condition(), DECODE_ERROR);
}
