"""Stand-ins for Band and the model, and wire faults, for the demo, tests and benchmarks."""
