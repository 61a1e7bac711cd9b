"""Runs a pure function of matrices for many runs, fast. It knows no layer, loss or optimizer.

`loops` says what an engine is asked to do, and `choice` picks one. `tracing` turns the function into a
`graph` of `ops`, which `guard` compares with a direct call. Then either

- `native` compiles the graph for the CPU, or
- `stacked` runs it through the `interpreter` as torch ops with an axis of runs, and on a GPU in a `capture`.
"""
