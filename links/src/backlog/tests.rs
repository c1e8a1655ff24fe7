//! Tests of the backlog's retry rules, with a fake clock.

use super::*;

fn backlog(behavior: DestinationTraits, sizes: &[usize]) -> Backlog<()> {
    let mut backlog = Backlog::new(behavior);
    for &size in sizes {
        let mut message = Message::default();
        message.body = vec![0; size];
        backlog.push(message, ());
    }
    backlog
}

fn sent(backlog: &mut Backlog<()>, now: Instant) -> Vec<u64> {
    std::iter::from_fn(|| backlog.poll_send(now)).map(|(number, _)| number).collect()
}

/// Lets `time` pass at a destination whose queue is full for the messages that `refuses` picks. Returns all sends.
fn run(backlog: &mut Backlog<()>, time: Duration, refuses: impl Fn(u64) -> bool) -> Vec<u64> {
    let mut now = Instant::now();
    let mut all = Vec::new();
    let end = now + time;
    while now < end {
        let numbers = sent(backlog, now);
        for &number in &numbers {
            if refuses(number) {
                backlog.handle_full(number, now);
            } else {
                backlog.handle_confirmed(number);
            }
        }
        if numbers.is_empty() {
            now = backlog.poll_timeout().unwrap_or(end);
            backlog.handle_timeout(now);
        }
        all.extend(numbers);
    }
    all
}

const REMOTE_EXCHANGE: DestinationTraits = DestinationTraits { is_remote: true, has_many_queues: true };
const LOCAL_QUEUE: DestinationTraits = DestinationTraits { is_remote: false, has_many_queues: false };

#[test]
fn full_queue_behind_a_remote_exchange_is_asked_by_one_message_ever_less_often() {
    let mut backlog = backlog(REMOTE_EXCHANGE, &[10; 100]);
    let sends = run(&mut backlog, Duration::from_secs(300), |_| true);
    assert!(sends.len() < 20 && sends.iter().all(|&number| number == 0), "{sends:?}");
}

#[test]
fn message_that_never_fits_is_passed_by_smaller_ones() {
    let mut backlog = backlog(LOCAL_QUEUE, &[1000]);
    run(&mut backlog, Duration::from_secs(1), |_| true);
    backlog.push(Message::default(), ());
    run(&mut backlog, Duration::from_secs(5), |number| number == 0);
    assert_eq!(backlog.entries.keys().collect::<Vec<_>>(), [&0]);
}

#[test]
fn message_that_is_larger_than_any_before_goes_alone() {
    let mut backlog = backlog(REMOTE_EXCHANGE, &[10, 10, 10, 99, 10]);
    let now = Instant::now();
    for expected in [&[0][..], &[1, 2], &[3], &[4]] {
        assert_eq!(sent(&mut backlog, now), expected);
        for &number in expected {
            backlog.handle_confirmed(number);
        }
    }
}

#[test]
fn refused_message_is_found_among_several_and_holds_up_no_other() {
    let mut backlog = backlog(REMOTE_EXCHANGE, &[10; 4]);
    let now = Instant::now();
    assert_eq!(sent(&mut backlog, now), [0]);
    backlog.handle_confirmed(0);
    assert_eq!((sent(&mut backlog, now), backlog.handle_aborted()), (vec![1, 2, 3], None));
    assert_eq!(sent(&mut backlog, now), [1]);
    backlog.handle_confirmed(1);
    assert_eq!((sent(&mut backlog, now), backlog.handle_aborted()), (vec![2], Some(2)));
    assert!(backlog.handle_refused(2, now));
    assert_eq!(sent(&mut backlog, now), [3]);
    backlog.handle_confirmed(3);
    assert!(backlog.has_room(1, now));

    backlog.handle_timeout(backlog.poll_timeout().unwrap());
    assert_eq!(sent(&mut backlog, now), [2]);
}
