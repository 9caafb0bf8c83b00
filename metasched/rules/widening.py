"""Where a narrow operand of a float product is widened: in the tile, or in a copy ahead of it.

Weights stay narrow in memory, so only a block of them is ever widened ahead.
"""

from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, Load
from metasched.rules.register_tile import RegisterTile
from metasched.rules.view import View
from metasched.schedule.analysis.parts import converted_type
from metasched.schedule.analysis.work import step_cost
from metasched.schedule.body import Body
from metasched.schedule.state import State
from metasched.target.target import Target

# With so many tiles for each element, widening it once is as likely to win as to lose.
TILES_TO_BREAK_EVEN = 2
_EMULATED_CONVERSION_COST = 10
_MOST_WIDENING_INSTRUCTIONS = 12


def widens_weights(state: State, body: Body) -> bool:
    """Whether a few instructions make constant floats of narrow numbers, perhaps with their scales.

    The instructions may be spread over several elementwise stages.
    """
    result, cost = body.outputs[0], 0.0
    if not (result.constant and result.dtype.is_float and result.dtype.itemsize > 2):
        return False
    while body.is_elementwise and (cost := cost + step_cost(body)) <= _MOST_WIDENING_INSTRUCTIONS:
        axes = {axis.variable for axis in body.spatial if axis.extent is not ONE}
        sources = [load.source for load in body.loads if axes <= load.variables]
        if len(axes) < 2 or len(sources) != 1:
            break
        if sources[0].dtype.itemsize <= 2:
            return True
        if sources[0] not in state.writers:
            break
        body = state.stages[state.writers[sources[0]]].body
    return False


def is_narrow(view: View, load: Load) -> bool:
    """Whether a float reduction takes these elements of 8 or 16 bits."""
    return view.body.terms[0].dtype.is_float and load.dtype.itemsize <= 2


def extra_conversion_cost(dtype: DType, target: Target) -> int:
    """The instructions that widening a vector takes, beyond the first."""
    is_emulated = dtype is DType.FLOAT16 and target.features.isdisjoint({"f16c", "neon"})
    return _EMULATED_CONVERSION_COST * is_emulated


def sample_wide_copy(view: View, tile: RegisterTile, number: int) -> DType | None:
    """The type of the copy in which that operand is widened, if it gets one.

    A vector widens almost for free, but one element for all lanes does not. And what is packed at
    each call may as well be widened on its way.
    """
    load = view.operands[number]
    dtype = converted_type(view.body, load.source)
    if not (dtype and dtype.is_float and is_narrow(view, load) and view.can_copy(load)):
        return None
    # A block may read all of the weights that it broadcasts. Large ones belong in vectors.
    is_large = view.element_count(load.source) * dtype.itemsize > view.target.l2_bytes
    if load.source.constant and (is_large or view.uses(load, tile.vector)):
        return None
    tiles = tile.count_sharing(view, load)
    if tiles <= 1:
        return None
    weights = {False: 1, True: tiles / TILES_TO_BREAK_EVEN}
    return dtype if view.choose(f"widen{number}", weights) else None
