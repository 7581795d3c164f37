"""Max and average pooling, forward and backward."""

from layoutkit.kernels.pooling.planning import (
    plan_avg_pool,
    plan_avg_pool_backward,
    plan_max_pool,
    plan_max_pool_backward,
)

__all__ = ["plan_avg_pool", "plan_avg_pool_backward", "plan_max_pool", "plan_max_pool_backward"]
