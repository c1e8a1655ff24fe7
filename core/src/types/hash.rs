//! Hash maps with random seeds. With `--cfg simulation` the seed is fixed, so that they iterate alike in every run.

#[cfg(not(simulation))]
type State = foldhash::fast::RandomState;
#[cfg(simulation)]
type State = foldhash::fast::FixedState;

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, State>;
pub(crate) type HashSet<T> = std::collections::HashSet<T, State>;
