# @package _global_
# How deep can plain gradient descent go with each activation and initialisation?
defaults:
  - override /data: digits

width: 32
epochs: 15

hydra:
  sweeper:
    params:
      depth: 1,4,8
      activation: sigmoid,tanh,relu
      init: fan_in,he
      lr: 0.01,0.03,0.1,0.3,1,3,10
      seed: range(5)
