"""bpexp against its peers, on the same work and the same machine. Run it with `scripts/benchmark`."""
