//! What the process says about itself: logs, metrics and health.

pub mod logs;

use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;

/// The `[metrics]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub listen: SocketAddr,
}

impl Default for Settings {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 9464).into() }
    }
}
