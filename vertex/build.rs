//! Compiles `proto/` into descriptors and Rust types.

use std::error::Error;
use std::path::PathBuf;

use prost_reflect::prost_types::DescriptorProto;
use prost_reflect::{DescriptorPool, FieldDescriptor};

/// These import the rest.
const FILES: [&str; 6] =
    ["endpoints", "jobs", "longrunning", "models", "operations", "predictions"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).open_files(FILES.map(|name| format!("{name}.proto")))?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let (pool, mut set) = (compiler.descriptor_pool(), compiler.file_descriptor_set());
    for file in &mut set.file {
        let package = file.package().to_owned();
        file.message_type.iter_mut().for_each(|message| trim(message, &package, &pool));
    }
    prost_build::Config::new()
        .btree_map(["."])
        .bytes(["."])
        .enable_type_names()
        .type_name_domain(["."], "type.googleapis.com")
        .compile_fds(set)?;
    Ok(())
}

/// The Rust types have no field that a handler must not read.
fn trim(message: &mut DescriptorProto, scope: &str, pool: &DescriptorPool) {
    let name = format!("{scope}.{}", message.name());
    let described = pool.get_message_by_name(&name).expect("it came from this pool");
    let is_unread = |field: FieldDescriptor| {
        let options = field.options();
        options.extensions().any(|(mark, _)| matches!(mark.name(), "refused" | "never_set"))
    };
    message.field.retain(|field| !described.get_field_by_name(field.name()).is_some_and(is_unread));
    message.nested_type.iter_mut().for_each(|nested| trim(nested, &name, pool));
}
