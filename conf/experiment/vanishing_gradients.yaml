# @package _global_
defaults:
  - override /data: digits

question: How deep can plain gradient descent go with each activation and initialisation?
compare_by: depth
plots: [gradient_by_layer]

width: 32

hydra:
  sweeper:
    params:
      depth: 1,4,8
      activation: sigmoid,tanh,relu
      init: fan_in,he
      lr: auto
      epochs: auto
      seed: range(5)
