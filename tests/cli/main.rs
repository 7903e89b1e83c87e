//! Tests that drive the binary, one module a command. They need no servers but their own.

mod compare;
mod convert;
mod load;
mod pull;
mod scratch;
