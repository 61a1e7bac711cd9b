"""From a command's overrides to validated runs. An override passes through these, in order:

    compose      Hydra makes a job, which is a plain dict of keys, for each point of the grid
    request      checks every job, and loads its data and plug-ins
    resolve      fills in the defaults that follow the data
    completion   spells out what follows from the settings; `fit` starts here
    run_config   the frozen result, and the run's id
    models       builds the list of layers that a config describes

`keys` declares the keys. The other modules serve `compose`, or say what a study keeps of a command.
"""
