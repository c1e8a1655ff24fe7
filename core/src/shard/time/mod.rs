pub(super) mod clock;
pub(super) mod schedule;
pub(super) mod timers;
