//! The `[http]` section.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde::Deserialize;

use super::Protocol;
use crate::config::Addresses;
use crate::http::{DefinitionsFile, Http};
use crate::transport::Layers;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    definitions: Option<PathBuf>,
    #[serde(skip)]
    adapter: OnceLock<Arc<Http>>,
}

impl Default for Section {
    fn default() -> Self {
        let (listen_tls, definitions, adapter) = Default::default();
        Self { listen: Addresses::port(15672), listen_tls, definitions, adapter }
    }
}

impl Section {
    pub(crate) fn adapter(&self) -> &Arc<Http> {
        self.adapter.get_or_init(Arc::default)
    }

    pub(super) fn protocol(&self) -> Protocol {
        Protocol::new(self.adapter().clone(), [(&self.listen, Layers::TCP), (&self.listen_tls, Layers::TLS)])
    }

    pub(crate) fn definitions(&self) -> Result<Option<DefinitionsFile>> {
        self.definitions.as_deref().map(DefinitionsFile::read).transpose()
    }
}
