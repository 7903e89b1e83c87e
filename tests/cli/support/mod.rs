//! What the tests of the Kafka commands share.

pub mod pipeline;
pub mod registry;

use std::time::{Duration, Instant};

/// Generous, because a test that passes never waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}
