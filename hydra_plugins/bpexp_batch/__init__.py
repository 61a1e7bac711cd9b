"""bpexp's Hydra sweeper and launcher. Every Hydra app imports these, so they import bpexp only when used."""
