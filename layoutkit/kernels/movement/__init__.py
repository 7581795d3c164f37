"""Reorder, sum and concat: the operations whose cost is all in moving memory. One engine serves them all.

An operation is a list of moves into regions of memory (`regions`). Each move is cut into blocks that fit the cache
(`blocks`), and each block into boxes of plain strided loops (`loops`). A box becomes a step (`steps`): one of a few
small kernels (`kernels`, `cursor`, `conversion`) with tables of offsets. One launch runs all steps of all blocks
(`program`, `driver`).
"""
