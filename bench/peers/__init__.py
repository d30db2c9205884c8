"""The scripts that an engineer would write without lockstep, as baselines for the benchmarks."""
