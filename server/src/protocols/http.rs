//! The `[http]` section.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde::Deserialize;

use super::Protocol;
use crate::config::{Addresses, Choice, Count};
use crate::http::{DefinitionsFile, Http, Login};
use crate::transport::Layers;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    listen: Addresses,
    listen_tls: Addresses,
    definitions: Option<PathBuf>,
    metrics_login: Choice<Login>,
    metrics_max_series: Count,
    #[serde(skip)]
    adapter: OnceLock<Arc<Http>>,
}

impl Default for Section {
    fn default() -> Self {
        let (listen_tls, definitions, adapter) = Default::default();
        let (metrics_login, metrics_max_series) = (Choice(Login::Remote), Count(200_000));
        Self { listen: Addresses::port(15672), listen_tls, definitions, metrics_login, metrics_max_series, adapter }
    }
}

impl Section {
    pub(crate) fn adapter(&self) -> &Arc<Http> {
        self.adapter.get_or_init(|| self.build(None))
    }

    /// Call it before [`Self::adapter`].
    pub(crate) fn name_after(&self, node: u8) {
        self.adapter.get_or_init(|| self.build(Some(node)));
    }

    fn build(&self, node: Option<u8>) -> Arc<Http> {
        Arc::new(Http::new(node).with_metrics(self.metrics_login.0, self.metrics_max_series.0 as usize))
    }

    pub(super) fn protocol(&self) -> Protocol {
        Protocol::new(self.adapter().clone(), [(&self.listen, Layers::TCP), (&self.listen_tls, Layers::TLS)])
    }

    pub(crate) fn definitions(&self) -> Result<Option<DefinitionsFile>> {
        self.definitions.as_deref().map(DefinitionsFile::read).transpose()
    }
}
