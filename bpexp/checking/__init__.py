"""The autograd reference, and everything that is compared with it. Read it in this order:

what is checked      problem (networks and a batch); by_hand (bpexp's passes over it)
what is right        reference, which walks the layers of `training.torch_reference`; rounding
whether they agree   agreement (gradients), finite_differences, update_check and redoing (one step),
                     steps (whole epochs)
why they don't       blame (any list of layers); diagnosis/ (an mlp, and other people's passes through one)
the ways in          full_check (`bpexp.check`), walkthrough (`bpexp.explain`), monitoring (every run), trials
what is shown        result, pages
"""
