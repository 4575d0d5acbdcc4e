"""Time and memory benchmarks of every feature against peer libraries. See docs/benchmarks.md."""
