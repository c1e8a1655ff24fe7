//! Exporting and importing definitions.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write, stdin};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Command;
use super::call::Call;
use super::failure::{Exit, fail, refusal};
use crate::actions::broker;
use crate::output::{JsonExt, escape_line, plain, print, print_note};

pub(super) const COMMANDS: &[Command] = &[
    Command("export_definitions <file|-> [--format=json]", export),
    Command("import_definitions [file|folder] [--format=json]", import),
];

fn require_json(call: &Call) -> Result<()> {
    match call.flags.value("format") {
        Some(format) if !format.eq_ignore_ascii_case("json") => Err(fail(Exit::Usage, "--format must be json")),
        _ => Ok(()),
    }
}

fn export(call: &Call) -> Result<()> {
    require_json(call)?;
    let (path, definitions) = (call.name(0)?, broker::export(&call.api, None)?);
    if path == "-" {
        return print(definitions);
    }
    call.banner(format_args!("Exporting definitions in JSON to a file at \"{path}\""))?;
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{definitions:#}\n").as_bytes()));
    written.map_err(|error| fail(Exit::Data, format!("cannot write {path}: {error}")))
}

fn import(call: &Call) -> Result<()> {
    require_json(call)?;
    if matches!(call.word(0), "" | "-") {
        let mut bytes = Vec::new();
        stdin().read_to_end(&mut bytes)?;
        call.banner("Importing definitions in JSON from standard input")?;
        return send(call, bytes);
    }
    for file in files(Path::new(call.word(0)))? {
        let name = file.display();
        let bytes = fs::read(&file).map_err(|error| fail(Exit::Data, format!("cannot read {name}: {error}")))?;
        call.banner(format_args!("Importing definitions in JSON from a file at \"{name}\""))?;
        send(call, bytes)?;
    }
    Ok(())
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    Ok(files)
}

fn send(call: &Call, bytes: Vec<u8>) -> Result<()> {
    let result = broker::import(None, bytes).apply(&call.api).map_err(refusal(Exit::Data))?;
    for skipped in result["skipped"].rows() {
        print_note(format_args!("Passed over {}", escape_line(&plain(skipped))));
    }
    Ok(())
}
