# Apart from config.yaml, whose own overrides would win over an experiment's.
defaults:
  - override /hydra/sweeper: bpexp
  - override /hydra/launcher: bpexp
