"""Real servers, simulated annotators and simulated projects, shared by the tests, the demo and the benchmarks."""
