pub(super) mod frame;
pub(super) mod pack;
pub(super) mod reclaim;
pub(super) mod segments;
pub(super) mod writer;
