# @package _global_
# Weights from N(0, 1) start many outputs saturated. Squared error's δ has the factor a (1 − a), which is
# then nearly zero however wrong the output is. Cross-entropy's δ has no such factor.
defaults:
  - override /data: digits

question: Do saturated outputs slow squared error down, and not cross-entropy?
compare_by: loss
plots: [learning_curves]

depth: 1
width: 64

hydra:
  sweeper:
    params:
      init: fan_in,normal
      loss: squared_error,cross_entropy
      lr: auto
      epochs: auto
      seed: range(10)
