"""Every result that a correct kernel may give, as an interval around each element.

A schedule may reorder a float reduction and fuse a multiply with an add, and transcendental
functions may err by 4 ulp. Those steps widen an interval; every other step only carries it on.
"""
