"""Real servers on loopback and simulated annotators, for the demo, the tests and the benchmarks."""
