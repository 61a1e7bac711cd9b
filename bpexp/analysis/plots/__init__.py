"""The drawing of each figure. `figures.py` names them."""
