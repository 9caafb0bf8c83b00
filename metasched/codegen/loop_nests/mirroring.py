"""Turning around the order in which loops take their iterations."""

from dataclasses import replace

from metasched.codegen.statements import For, Statement
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Var


def backwards(statement: Statement, variables: set[Var]) -> Statement:
    """With the loops of these variables running from their last iteration to their first."""
    statement = map_children(statement, lambda inner: backwards(inner, variables))
    if not (isinstance(statement, For) and statement.variable in variables):
        return statement
    mirrored = {statement.variable: index.room_below(statement.variable, statement.end)}
    return replace(statement, body=map_nodes(statement.body, lambda x: substitute_all(x, mirrored)))
