"""One module per contender, each with `measure(job) -> Timing`, which leaves a runs.csv in `job.out`."""
