"""The mathematics of each operator, stated once for `ms.ops` and for the graphs of models.

Stored records are found by the exact expression, so `a * b` may never become `b * a`. Where
released workloads and released layers spell an operator differently, an option chooses.
"""
