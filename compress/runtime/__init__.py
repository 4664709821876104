"""What every stage runs on: the step cache, the clock, progress, threads and processes."""
