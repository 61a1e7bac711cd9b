# @package _global_
# The width follows the data.
defaults:
  - override /data: digits

question: Does cross-entropy beat squared error, and at which depth?
compare_by: loss
plots: [speed]

activation: sigmoid
optimizer: sgd

hydra:
  sweeper:
    params:
      depth: 1,2,3,4
      loss: squared_error,cross_entropy
      lr: auto
      epochs: auto
      seed: range(10)
