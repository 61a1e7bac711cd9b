"""Python imports this at its start when the folder is on PYTHONPATH, so a test's commands get GPUs too."""

import atexit

import simulated_gpu

installed = simulated_gpu.install()
installed.__enter__()
atexit.register(installed.__exit__, None, None, None)
