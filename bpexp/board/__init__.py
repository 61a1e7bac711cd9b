"""`bpexp board`: TensorBoard on a study, with means over seeds."""
