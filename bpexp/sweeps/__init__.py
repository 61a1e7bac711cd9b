"""From a sweep's jobs to its stored runs.

A `session` validates the jobs, and may `search`. `running` finds out what the study lacks, `placement` where
to train it, and `planning` which runs share a stack. `scheduling` then hands the stacks to one of the
`pools`, in which a `worker` trains each for a few seconds at a time.
"""
