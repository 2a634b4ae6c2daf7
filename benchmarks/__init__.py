"""What durability costs, measured beside the peers. docs/benchmarks.md gives the method."""
