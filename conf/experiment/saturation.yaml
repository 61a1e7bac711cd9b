# @package _global_
defaults:
  - override /data: digits

question: Does the sigmoid's mean drive the top hidden layer into saturation, and does it recover?
published: Glorot and Bengio (2010) see that layer's activations pushed to 0, and slowly leave it by themselves.
compare_metrics: [accuracy]
plots: [activation_mean]
log_axes: x

depth: 4
width: 64
init: uniform
output: softmax
batch_size: 10
lr: 0.3
epochs: 2000
metrics: [activation_mean, activation_std]
eval_every: log

hydra:
  sweeper:
    params:
      activation: sigmoid,tanh
      seed: range(5)
