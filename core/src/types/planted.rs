//! Faults that the simulation plants on purpose, to show that its model would catch them. A real build has none.

/// One for each kind of fault that a cluster must not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    /// Requests of a node session that has ended still take effect.
    NoFencing,
    /// The parts of a transaction go to their shards side by side.
    NoIntents,
    /// A new leader does not wait for the consumers of the old one.
    ForgottenHoldings,
    /// An election does not allow for slow fsyncs.
    ShortTimers,
    /// A Raft log reports entries as durable without an fsync.
    MissingSync,
    /// Each node goes by its own wall clock.
    TrustedClock,
}

#[cfg(simulation)]
thread_local! {
    pub static PLANTED: std::cell::Cell<Option<Planted>> = const { std::cell::Cell::new(None) };
}

impl Planted {
    #[inline(always)]
    pub fn is_on(self) -> bool {
        #[cfg(simulation)]
        return PLANTED.get() == Some(self);
        #[cfg(not(simulation))]
        false
    }
}
