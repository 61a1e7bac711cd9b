"""From run configs to stacks, workers and histories."""
