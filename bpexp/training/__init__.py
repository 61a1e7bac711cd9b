"""Training. Read `loop` first: sweeps (`trainer`), `fit` and the estimators all drive that one loop.

what trains:        network (one, as a user holds it), stack (many runs side by side), first_weights
what it is fed:     device_dataset, batches
how it is run:      scan (a function of typed state, for an engine), loop, seeding
what is measured:   scoring, metrics, gradient_metrics, run_metrics, diagnostics, self_check; log_config
what steers a run:  stopping, callbacks, status
what is handed on:  records, packing
"""
