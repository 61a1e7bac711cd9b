# @package _global_
defaults:
  - override /data: modular

question: Is the rule of addition modulo 23 learnt long after the training rows are?
published: Power et al. (2022) see generalisation go from chance to perfect, long after overfitting.
compare_metrics: [accuracy]
plots: [accuracy]
log_axes: x

activation: relu
depth: 1
width: 128
output: softmax
optimizer: adamw
lr: 0.01
batch_size: full
epochs: 30000
eval_every: log

hydra:
  sweeper:
    params:
      weight_decay: 0,1
      seed: range(5)
