//! Where messages and their schemas come from.

pub mod demo;
pub mod files;
pub mod http;
pub mod kafka;
pub mod odata;
pub mod registry;
mod secret;

pub use secret::Secret;
