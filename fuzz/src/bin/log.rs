//! Fuzzes the parsers of the log, of checkpoints and of message records.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| crossdock_core::fuzz::log(bytes));
