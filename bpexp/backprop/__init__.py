"""The mathematics of one network, as pure functions of tensors. Start at `passes`, and go on to `step`.

    in, out   a layer's inputs and units          W             [out, in]
    rows      the examples in a batch             b             [out, 1]
                                                  z, a, delta   [out, rows]

z is before the activation, a after it, and delta is ∂C/∂z, where C is the batch's loss. e is ∂C/∂ of whatever
else a layer hands up. Axes are counted from the end, so the same lines serve several networks at once.
"""
