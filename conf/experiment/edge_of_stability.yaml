# @package _global_
defaults:
  - override /data: digits

question: Under full-batch descent at the rate η, does sharpness rise to 2/η and stay there?
published: Cohen et al. (2021) find that it hovers just above 2/η.
compare_metrics: [sharpness]
plots: [sharpness]
log_axes: y

activation: tanh
depth: 2
width: 32
init: uniform
output: linear
loss: squared_error
batch_size: full
epochs: 4000
metrics: [sharpness]
eval_every: 50

hydra:
  sweeper:
    params:
      lr: 0.1,0.2,0.4
      seed: range(3)
