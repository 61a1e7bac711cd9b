# @package _global_
defaults:
  - override /data: digits

question: What is lost by sending δ back through fixed random matrices in place of the weights?
compare_by: rule
plots: [learning_curves]

depth: 3
activation: tanh

hydra:
  sweeper:
    params:
      rule: backprop,feedback_alignment,direct_feedback
      lr: auto
      epochs: auto
      seed: range(10)
