"""Shrinks the manual's programs, so that the tests can run them all."""

import re


def tiny(program):
    """The program with a few steps of training on a few environments."""
    program = re.sub(r"\.learn\(\s*[\d_]+", ".learn(256", program)
    program = re.sub(r"make_sb3_vec_env\(\s*\d+", "make_sb3_vec_env(8", program)
    program = re.sub(r"batch_size=\d+", "batch_size=32", program)
    return program.replace("EdpCallback()", "EdpCallback(episodes=2, every=10**6)")
