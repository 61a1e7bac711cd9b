"""The largest job that bpexp takes. Anything beyond is refused before it is expanded or allocated."""

MAX_RUNS = 100_000
MAX_DEPTH = 1_000
MAX_WIDTH = 65_536
MAX_EPOCHS = 1_000_000
MAX_WEIGHTS = 200_000_000  # of one network
MAX_BATCH_VALUES = 500_000_000  # a batch's rows times a network's inputs and units
MAX_STORED_VALUES = 10_000_000_000  # the weights and curves of a whole sweep
MAX_MEASURED_VALUES = 250_000_000  # of the tensors that metrics return, over a whole sweep

# Where a search stops, and says so.
MAX_RUNGS = 6  # steps of √10 that lr=auto goes from the default rate
MAX_DOUBLINGS = 6  # of the epochs under epochs=auto, from half the default
