# The keys and their defaults are in bpexp/config/schema.py; `bpexp train --cfg job` prints them.
defaults:
  - schema
  - runner
  - data: iris
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  # The study is the only output: it records the command and every run's settings.
  run:
    dir: .
  sweep:
    dir: ${bpexp.expanduser:${out}}
    subdir: .
  output_subdir: null
  callbacks:
    bpexp:
      _target_: bpexp.config.launching.RequireSupported
  job:
    name: bpexp
  help:
    app_name: bpexp train
    header: |
      Train one network, or with -m every combination of comma lists and ranges.

        bpexp train data=digits depth=2 lr=0.3
        bpexp sweep depth=1,2,4 loss=cross_entropy,squared_error "seed=range(5)" out=study

      Below, null means that the default follows the data, the optimizer or the schedule.
