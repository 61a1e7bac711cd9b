"""Other people's backward passes through a multilayer perceptron, and what is wrong with them.

calling          calls a pass with the arrays that it was written for
conventions      other definitions of the loss, the biases and the norms, under which it may be right
other_networks   other networks that it may have been written for
wrong_layer      the first wrong layer, with autograd's values around it
mistakes         the known mistakes, each replayed in that layer
evidence         which of them fit the wrong numbers
judging          the verdict, from all of these
grading          many passes, each in a process of its own
"""
