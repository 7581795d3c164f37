"""Reorder, sum and concat: the operations whose cost is all in moving memory."""
