"""Local response normalization, forward and backward.

Each window is summed afresh, so no channel can spoil one that is out of its reach.
"""

from layoutkit.kernels.lrn.planning import plan_lrn, plan_lrn_backward

__all__ = ["plan_lrn", "plan_lrn_backward"]
