# @package _global_
defaults:
  - override /data: digits

question: Do residual links and norms make 32 layers easy to train?
plots: [speed]

activation: relu
init: he
width: 32
output: softmax
lr: auto
epochs: 150
arms:
  plain: {norm: none, residual: false}
  links: {norm: none, residual: true}
  norms: {norm: layer, residual: false}
  both: {norm: layer, residual: true}

hydra:
  sweeper:
    params:
      depth: 2,8,32
      seed: range(5)
