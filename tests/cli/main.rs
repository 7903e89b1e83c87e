//! Tests that drive the binary, one module a command. They need no servers but their own.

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
