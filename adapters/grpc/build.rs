//! Compiles the schemas in `proto/`, without `protoc`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

const SCHEMAS: &[&str] = &["crossdock/v1/broker.proto", "apache/rocketmq/v2/messaging.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_files(SCHEMAS)?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".crossdock")
        .codec_path("crate::codec::Bounded")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
