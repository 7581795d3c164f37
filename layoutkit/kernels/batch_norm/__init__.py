"""The four passes of batch normalization. They are one kernel: sum over each channel, solve for its factors, apply."""

from layoutkit.kernels.batch_norm.planning import plan

plan_batch_norm = plan_batch_norm_backward = plan_batch_norm_training = plan_batch_norm_training_backward = plan
