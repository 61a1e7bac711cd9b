"""From a study's runs to a verdict, a table and figures. Read `findings` first, and then `compare`.

what is read:        selected (rows and curves), runs, measures
how it is sorted:    task (a data set), setting (an arm in a context, at all its rates), grid (all settings)
what is worked out:  ranking (the best), progress (speed and convergence), pairs (differences), statistics
what holds all that: findings, which everything below only presents
in words:            verdict, which calls sentences and courses; caveats, commands, methods; phrases
otherwise:           tables; figures, which calls plots/
what the user gets:  compare (for the terminal or a notebook), publishing (the files in report/)

A search uses the first three lines between its rounds. So they group plain objects, and import no pandas.
"""
