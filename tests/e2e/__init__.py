"""Tests of the binary against real servers."""
