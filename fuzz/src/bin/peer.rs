//! Fuzzes what the nodes of a cluster send to each other.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    crossdock_core::fuzz::relay(bytes);
    crossdock_fuzz::block_on(crossdock_cluster::fuzz_stream(bytes.to_vec()));
});
