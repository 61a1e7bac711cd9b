# @package _global_
defaults:
  - override /data: digits

question: With noisy labels, does the test loss peak where a network can just fit its training rows?
published: Belkin et al. (2019) see the test error fall, rise to a peak at that size, and fall again.
compare_by: width
compare_metrics: [loss]
plots: [scores]

data:
  train_size: 300
  label_noise: 0.2
activation: tanh
depth: 1
output: linear
loss: squared_error
optimizer: adam
lr: 0.01
batch_size: full
epochs: 5000
eval_every: log

hydra:
  sweeper:
    params:
      width: 2,4,6,8,12,16,24,32,64,128,256
      seed: range(10)
