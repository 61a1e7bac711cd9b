"""`lr=auto` and `epochs=auto`: rounds of ordinary runs, each chosen from the validation rows of the last."""
