# @package _global_
# What is lost by sending δ back through fixed random matrices in place of the weights?
defaults:
  - override /data: digits

depth: 3
activation: tanh

hydra:
  sweeper:
    params:
      rule: backprop,feedback_alignment,direct_feedback
      lr: 0.01,0.03,0.1,0.3,1,3
      seed: range(10)
