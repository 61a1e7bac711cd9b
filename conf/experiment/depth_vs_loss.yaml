# @package _global_
# Does cross-entropy beat squared error, and at which depth? Width and epochs follow the data.
defaults:
  - override /data: digits

activation: sigmoid
optimizer: sgd

hydra:
  sweeper:
    params:
      depth: 1,2,3,4
      loss: squared_error,cross_entropy
      lr: 0.1,0.3,1,3,10,30
      seed: range(10)
