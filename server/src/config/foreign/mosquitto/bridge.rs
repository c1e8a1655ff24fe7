//! The `connection` sections of `mosquitto.conf`.

use anyhow::{Result, bail};

use super::syntax::Line;
use crate::config::foreign::Translation;

/// Translates one bridge. `connection` is the line that opens it.
pub(super) fn translate(connection: &Line, _lines: &[Line], _out: &mut Translation) -> Result<()> {
    bail!("{connection} asks for a bridge, which crossdock does not offer")
}
