//! Tests that run the `lakefeed` program. They start the few servers that they need themselves.

mod brokers;
mod check;
mod compare;
mod convert;
mod current_rows;
mod load;
mod markers;
mod names;
mod odata_pages;
mod operating;
mod pull;
mod registry;
mod retire;
mod run;
mod scratch;
mod stops;
mod support;
mod upgrade;
