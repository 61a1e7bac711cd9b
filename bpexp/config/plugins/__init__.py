"""Users' code, from its file to its fingerprint. `backprop.kinds` says which kinds there are.

loading       runs a user's file
samples       uses each kind of plug-in once, at a run's own sizes
promises      holds those uses to what every plug-in promises, and `derivatives` holds them to autograd
identity      makes a fingerprint of them, from their graphs or from a `description` of the code
validation    does both for a sweep, for `fit` and for `check`
stored        tells whether a stored network's plug-ins have changed; `released` knows older fingerprints
"""
