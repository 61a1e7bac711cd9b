# @package _global_
defaults:
  - override /data: digits

question: Does a falling rate beat a constant one, when each has its starting rate tuned?
compare_by: schedule
plots: [rate_sensitivity]

depth: 2
activation: tanh

hydra:
  sweeper:
    params:
      schedule: constant,step,exponential,inverse_time,cosine
      lr: auto
      epochs: auto
      seed: range(10)
