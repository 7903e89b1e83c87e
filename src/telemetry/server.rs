//! The HTTP server of a member, which answers `/metrics`, `/healthz` and `/readyz`.

use std::io;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use super::{Health, Settings, meters};
use crate::error::ErrorKind;

/// How often the recorder empties the samples of its histograms, which would otherwise pile up between scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Starts the server, which runs until the runtime ends.
pub(crate) async fn start(settings: &Settings, health: Health) -> anyhow::Result<()> {
    let listener = bind(settings).await?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    let recorder = meters::install()?;
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    });
    let metrics = move |State(health): State<Health>| async move {
        let mut page = recorder.render();
        health.render(&mut page);
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], page)
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz));
    tokio::spawn(axum::serve(listener, routes.with_state(health)).into_future());
    Ok(())
}

async fn bind(settings: &Settings) -> anyhow::Result<TcpListener> {
    let address = settings.listen.unwrap_or(Settings::DEFAULT_ADDRESS);
    match TcpListener::bind(address).await {
        Ok(listener) => Ok(listener),
        // A second member on one machine should start with the same few settings as the first.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && settings.listen.is_none() => {
            tracing::warn!("{address} is in use, so metrics take a free port; set `metrics.listen` to choose one");
            Ok(TcpListener::bind((address.ip(), 0)).await?)
        }
        Err(error) => Err(ErrorKind::Settings.because(format_args!(
            "metrics.listen: cannot listen on {address}: {error}; choose another port, or 0 for any free one"
        ))),
    }
}

async fn healthz(State(health): State<Health>) -> (StatusCode, String) {
    answer(&health.watchdog.stuck(Instant::now()), "ok")
}

async fn readyz(State(health): State<Health>) -> (StatusCode, String) {
    answer(&health.reasons_not_ready(), "ready")
}

fn answer(reasons_against: &[String], otherwise: &str) -> (StatusCode, String) {
    match reasons_against {
        [] => (StatusCode::OK, format!("{otherwise}\n")),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
