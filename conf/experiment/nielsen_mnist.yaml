# @package _global_
# As in chapter 5 of Michael Nielsen's Neural Networks and Deep Learning.
defaults:
  - override /data: mnist

question: Do more hidden layers help on MNIST, or do their gradients vanish?
published: Nielsen reaches 96.48, 96.90, 96.57 and 96.53% on validation with one to four hidden layers.
compare_metrics: [val_accuracy]
plots: [gradient_by_layer]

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
