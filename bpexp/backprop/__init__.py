"""The mathematics: a hand-written forward and backward pass over a stack of networks. Start at `passes`.

A *stack* is several networks of one shape that train side by side. One legend serves the whole package:

    runs      the networks in the stack
    groups    sets of neighbouring runs that see the same batch (in a sweep: the runs of one seed)
    rows      the examples in a batch
    in, out   a layer's inputs and units

    weights        [runs, out, in + 1]    W, with the bias b as its last column
    z, a, delta    [runs, out, rows]      before the activation, after it, and ∂C/∂z
    x              [groups, in + 1, rows] with a last row of ones, for the bias to multiply
    y              [groups, out, rows]
    a number that belongs to a run (its rate, its slope)    [runs, 1, 1]
"""
