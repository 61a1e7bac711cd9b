"""The drawings: scores, curves and boundaries. They share canvas, scales and style."""
