"""The autograd reference, the comparison and the diagnosis."""
