# @package _global_
# As in the paper, squared error goes without the softmax.
defaults:
  - override /data: digits

question: Is squared error as good as cross-entropy for classes, in accuracy and in calibration?
published: Hui and Belkin (2021) compare accuracy, and find squared error about as good or better.
compare_metrics: [ece, accuracy]
plots: [scores]

activation: relu
init: he
depth: 2
width: 64
optimizer: momentum
lr: auto
epochs: auto
metrics: [nll, ece]
arms:
  cross_entropy: {loss: cross_entropy, output: softmax}
  squared_error: {loss: squared_error, output: linear}

hydra:
  sweeper:
    params:
      seed: range(20)
