"""Real servers on loopback, and independent clients for them. Shared by the tests and the benchmark."""
