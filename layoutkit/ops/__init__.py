"""The public operations. Each names its problem and hands the rest to the dispatcher.

Every operation takes `layout=`, `out=`, `req=` and `backend=`; docs/operations.md says what they mean.
"""
