"""Winograd convolution, for 3×3 kernels of stride 1."""
