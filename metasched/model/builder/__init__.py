"""What a front end calls to build a graph: functions from views to views.

Images have their channels first, whatever their order in memory. Lists of axes count from the
front; `axes.py` converts and checks them. A `ModelError` says what is wrong with "it", the
operator, and the front end puts the operator's name before that.
"""
