mod batch;
mod confirms;
mod outbox;
mod partial;

pub(crate) use self::batch::ShardBatch;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::partial::PartialPublishes;
