"""bpexp"""
