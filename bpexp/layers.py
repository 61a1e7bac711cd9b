"""The built-in layers, for `@bpexp.model` and `Network.from_layers`."""

from bpexp.backprop.convolution import Conv, MaxPool
from bpexp.backprop.layers import BatchNorm, Dropout, LayerNorm, Residual
from bpexp.backprop.passes import Activate, Dense

__all__ = ["Activate", "BatchNorm", "Conv", "Dense", "Dropout", "LayerNorm", "MaxPool", "Residual"]
