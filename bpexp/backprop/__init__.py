"""The mathematics of one network, as pure functions of tensors. Start at `passes`, and go on to `step`.

parts of a step:   activations, outputs, losses, layers, convolution, rules, optimizers, whole_step, mup
a whole network:   architectures (settings to layers), structure (their shapes), model, inspection
around training:   inits, schedules, metrics, callbacks, formulas
users' own parts:  kinds, plugins

    in, out   a layer's inputs and units          W             [out, in]
    rows      the examples in a batch             b             [out, 1]
                                                  z, a, delta   [out, rows]

z is before the activation, a after it, and delta is ∂C/∂z, where C is the batch's loss. A `Loss`
and `Watched` give it for each row's own loss. e is ∂C/∂ of whatever else a layer hands up.
Axes are counted from the end, so the same lines serve several networks at once.
"""
