//! Real clients against the real binary, one module per topic. They share one test binary, because linking is slow.

mod support;

mod bad_input;
mod command_line;
mod configuration;
mod connections;
mod console;
mod consuming;
mod content;
mod dead_letters;
mod dedup;
mod delays;
mod errors;
mod examples;
mod expiry;
mod groups;
mod grpc;
mod inspect;
mod limits;
mod links;
mod management;
mod monitoring;
mod mqtt;
mod order_keys;
mod priorities;
mod publishing;
mod queues;
mod recovery;
mod retries;
mod routing;
mod server;
mod stomp;
mod streams;
mod tls;
mod topics;
mod websocket;
