//! Where messages and their schemas come from.

pub(crate) mod demo;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod odata;
pub(crate) mod registry;
mod secret;

pub(crate) use secret::Secret;
