//! `lakefeed pull` reads an OData entity set into a table.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::batch::{StreamArgs, destination};
use crate::error::{ErrorKind, OrKind};
use crate::normalize::InputKind;
use crate::pipeline::pull::PullOptions;
use crate::source::Secret;
use crate::source::http::{Address, HttpAccess};
use crate::source::odata::Query;

const EXAMPLES: &str = "\
Credentials come from the environment: LAKEFEED_PASSWORD for --user, or LAKEFEED_TOKEN for a bearer token.

Examples:
  lakefeed pull https://erp.example.com/odata/Orders --lake hdfs:///lake --table orders
  lakefeed pull https://erp.example.com/odata/Orders -c erp.toml --table orders --since ChangedAt";

/// Page an OData entity set into a lake table, and fetch only what is new the next time
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The entity set, of a v2 to v4 service
    url: String,
    #[command(flatten)]
    stream: StreamArgs,
    /// Only the entities that pass this OData $filter
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Only these properties, and the key
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    select: Vec<String>,
    /// At most this many entities
    #[arg(long, value_name = "N")]
    top: Option<u64>,
    /// Ask for this many entities at a time, in the order of the key, for a service that does not page by itself
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    page_size: Option<u64>,
    /// Fetch from the highest value that this property had last time, for a service without delta links
    #[arg(long, value_name = "NAME")]
    since: Option<String>,
    /// Forget where the last pull stopped, and read the whole set
    #[arg(long)]
    full: bool,
    /// Whenever the whole set is read, retire the table's keys that it lacks
    #[arg(long)]
    complete: bool,
    /// The user name for basic authentication
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long to keep trying one page; a Retry-After is obeyed for up to 15 minutes even so
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = parse_duration)]
    patience: Duration,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let started = Instant::now();
    let address = Address::try_from(args.url)
        .map_err(|why| ErrorKind::Usage.because(format_args!("the service: {why}")))?;
    let mut query = Query::new(&address.url).or_kind(ErrorKind::Usage)?;
    query.filters.extend(args.filter);
    query
        .select
        .extend(args.select.iter().map(|name| name.trim().to_owned()));
    query.top = args.top.or(query.top);

    let runtime = super::runtime()?;
    let config = args.stream.config()?;
    let lake = args.stream.lake(config.as_ref())?.ok_or_else(|| {
        ErrorKind::Usage
            .because("say where the rows go, with --table NAME and either --lake URL or -c FILE")
    })?;
    let setup = args
        .stream
        .setup(config.as_ref(), Some(InputKind::OData), runtime.handle())?;
    if args.complete && (query.top.is_some() || !setup.normalizing.meta) {
        return Err(ErrorKind::Usage.because(
            "--complete needs the whole set and the meta columns: no $top or `meta = false`",
        ));
    }
    let secret = |name| {
        std::env::var(name)
            .ok()
            .filter(|text| !text.is_empty())
            .map(Secret::from)
    };
    let (password, token) = match args.user {
        Some(_) => (secret("LAKEFEED_PASSWORD"), None),
        None => (None, secret("LAKEFEED_TOKEN")),
    };
    let access = HttpAccess {
        username: args.user,
        password,
        token,
        ca_file: args.ca_file,
        ..HttpAccess::default()
    };
    let Args {
        page_size,
        since,
        full,
        complete,
        patience,
        ..
    } = args;
    let options = PullOptions {
        address,
        access,
        query,
        page_size,
        since,
        full,
        complete,
        patience,
    };
    let destination = destination(config.as_ref(), lake);
    let stats = crate::pipeline::pull::pull(setup, &destination, &options)?;
    tracing::info!(
        "pulled {} in {:.2} s: {stats}",
        options.address,
        started.elapsed().as_secs_f64()
    );
    stats.check_rejections()
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| duration.try_into().ok());
    duration.ok_or("write a length of time, like 90s or 10m")
}
