# @package _global_
# One to four hidden layers, as in chapter 5 of Michael Nielsen's Neural Networks and Deep Learning.
defaults:
  - override /data: mnist

width: 30
activation: sigmoid
loss: cross_entropy
lr: 0.1
weight_decay: 0.0001  # his λ = 5 over 50,000 images
batch_size: 10
epochs: 30

hydra:
  sweeper:
    params:
      depth: 1,2,3,4
      seed: range(3)
