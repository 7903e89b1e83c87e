//! What the process says about itself: logs, metrics and health.

mod board;
pub mod logs;
pub mod meters;
pub mod server;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub use self::board::{Board, Cause, Position, Trouble};

/// The `[metrics]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default, deserialize_with = "address")]
    listen: Option<SocketAddr>,
}

impl Settings {
    const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(deserializer)?.replace("localhost:", "127.0.0.1:");
    text.parse().map(Some).map_err(|_| D::Error::custom("write an IP address and a port, like `127.0.0.1:9464`"))
}
