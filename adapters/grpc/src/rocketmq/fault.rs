//! The core's refusals as RocketMQ's codes.

use crossdock_core::{Error, ErrorKind};

use super::Result;
use crate::rocketmq_v2::{Code, Status};

impl Status {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    /// For ending a telemetry stream: Java's and Go's clients ignore a status on it.
    pub(super) fn to_grpc(&self) -> tonic::Status {
        match self.code() {
            Code::Unauthorized => tonic::Status::unauthenticated(&self.message),
            Code::Forbidden => tonic::Status::permission_denied(&self.message),
            Code::InternalServerError => tonic::Status::internal(&self.message),
            _ => tonic::Status::invalid_argument(&self.message),
        }
    }
}

pub(super) fn ok() -> Option<Status> {
    Some(Status::new(Code::Ok, ""))
}

/// A reply's status, and the rest of it if there is any.
pub(super) fn split_status<T>(outcome: Result<T>) -> (Option<Status>, Option<T>) {
    match outcome {
        Ok(rest) => (ok(), Some(rest)),
        Err(status) => (Some(status), None),
    }
}

pub(super) fn refusal(error: Error) -> Status {
    let code = match (error.kind(), &error) {
        (_, Error::InvalidArgument { name, .. }) => match &**name {
            "topic" => Code::IllegalTopic,
            "group" => Code::IllegalConsumerGroup,
            "filter" => Code::IllegalFilterExpression,
            "invisible time" => Code::IllegalInvisibleTime,
            "delivery time" => Code::IllegalDeliveryTime,
            "transaction" => Code::InvalidTransactionId,
            "receipt" => Code::InvalidReceiptHandle,
            _ => Code::BadRequest,
        },
        (_, Error::Reserved { .. }) | (ErrorKind::Locked, _) => Code::IllegalTopic,
        (ErrorKind::NotFound, _) => Code::TopicNotFound,
        (ErrorKind::Invalid, _) => Code::BadRequest,
        (ErrorKind::TooLarge, _) => Code::MessageBodyTooLarge,
        (ErrorKind::LimitReached, _) => Code::TooManyRequests,
        (ErrorKind::Forbidden, _) => Code::Forbidden,
        (ErrorKind::Unauthenticated, _) => Code::Unauthorized,
        (ErrorKind::Unsupported, _) => Code::Unsupported,
        (ErrorKind::Internal | ErrorKind::Unavailable, _) => Code::InternalServerError,
    };
    Status::new(code, error.to_string())
}
