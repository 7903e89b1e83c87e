//! What the process says about itself: logs, metrics and health.

mod health;
pub(crate) mod logs;
pub(crate) mod meters;
pub(crate) mod server;
mod watchdog;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(crate) use self::health::{Cause, Health, ProblemGuard, TopicProgress};
pub(crate) use self::watchdog::{Liveness, Watchdog};

/// The `[metrics]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(default, deserialize_with = "address")]
    listen: Option<SocketAddr>,
    #[serde(
        default,
        with = "jiff::fmt::serde::unsigned_duration::friendly::compact::optional"
    )]
    /// How long a part of the member may be silent before `/healthz` fails.
    stuck_after: Option<Duration>,
}

impl Settings {
    const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);

    pub(crate) fn health(&self) -> Health {
        // The default is longer than a rebalance may wait for commits.
        Health::new(self.stuck_after.unwrap_or(Duration::from_secs(120)))
    }
}

/// Reads `metrics.listen`.
fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(deserializer)?.replace("localhost:", "127.0.0.1:");
    text.parse()
        .map(Some)
        .map_err(|_| D::Error::custom("write an IP address and a port, like `127.0.0.1:9464`"))
}
