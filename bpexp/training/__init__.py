"""Training. Read `loop` first: sweeps (`trainer`), `fit` and the estimators (`fit_loop`) all drive that loop.

what trains:        network (one, as a user holds it), stack (many runs side by side), first_weights
what it is fed:     device_dataset, batches
how it is run:      scan (a function of typed state, for an engine), loop
what is measured:   evaluation, which calls scoring, compiled_metrics, run_metrics, diagnostics and self_check
what steers a run:  stopping, callbacks, status
what is handed on:  records, log_config, packing

    runs     the networks of a stack             epochs   those that go to the engine in one call
    groups   its seeds, whose runs share rows    steps    an epoch's batches, each of `rows` examples
"""
