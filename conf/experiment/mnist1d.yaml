# @package _global_
defaults:
  - override /data: mnist1d

question: Does a convolution beat an MLP on MNIST-1D, and only while the features are in their order?
published: >-
  Greydanus and Kobak give 32% for logistic regression, 68% for an MLP and 94% for a CNN;
  with shuffled features, 32%, 68% and 56%.
compare_metrics: [accuracy]
plots: [scores]

data:
  scale: none
activation: relu
init: he
output: softmax
optimizer: adam
lr: 0.01
schedule: cosine
batch_size: 100
epochs: 150
arms:
  logistic: {depth: 0}
  mlp: {depth: 2, width: 100}
  cnn: {model: cnn, depth: 0, cnn: {depth: 3, channels: 25}}

hydra:
  sweeper:
    params:
      data.shuffle_features: false,true
      seed: range(3)
