"""Models whose outputs feed their next run. ONNX Runtime, or NumPy, judges each step."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from metasched.errors import OutOfMemoryError
from metasched.runtime import memory
from metasched.runtime.engine.blocks import HostMemory
from support import decoders
from support.decoders import (
    GROUPS,
    WIDTH,
    WORDS,
    Judge,
    assert_same,
    check_steps,
    compiled_with,
    floats,
    tokens,
)
from support.models import in_onnx_runtime

PROTO = decoders.decoder(layers=1)


@pytest.fixture(scope="module")
def decoder():
    return compiled_with(PROTO)


@pytest.fixture(scope="module")
def log():
    return compiled_with(decoders.log())


@pytest.mark.large
def test_a_states_inputs_and_outputs_are_the_models_others(decoder):
    state = decoder.start()
    assert decoder.state == {"past.0.key": "present.0.key", "past.0.value": "present.0.value"}
    assert (list(state.inputs), [name for name, _ in state.outputs]) == (["input_ids"], ["logits"])
    with pytest.raises(ms.ArgumentError, match=r"'past\.0\.key' is state"):
        state.run(tokens(1, 1) | {"past.0.key": floats(1, GROUPS, 0, WIDTH)})


@pytest.mark.parametrize(("batch", "counts"), [(1, (1, 1, 1)), (3, (5, 1, 40, 1, 2))])
def test_a_decoder_agrees_at_every_step(decoder, batch, counts):
    check_steps(PROTO, decoder, batch, counts)


@pytest.mark.large
@pytest.mark.parametrize("attend", ["spelled_out", "standard", "multi_head"])
def test_a_form_of_attention_appends_to_its_caches(attend):
    proto = decoders.decoder(getattr(decoders, attend))
    compiled = compiled_with(proto)
    assert [each.appends for each in compiled._signature.states] == [1] * 4
    check_steps(proto, compiled, counts=(3, 1, 1, 1))


@pytest.mark.large
def test_grouped_query_attention_follows_each_sequences_length():
    """Its new rows go where the data says, which here is over the first prompt's padding."""
    proto = decoders.decoder(decoders.grouped_query, layers=1)
    state, judge = compiled_with(proto).start(), Judge.of_decoder(proto, 2)
    mask = np.array([[1, 1, 0], [1, 1, 1]])
    prompt = tokens(2, 3) | {"attention_mask": mask}
    assert_same(*([x[0][mask == 1]] for x in (state.run(prompt), judge.run(prompt))))
    for step in range(3):
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        judge.check(state, tokens(2, 1, step) | {"attention_mask": mask})


def test_the_models_own_run_takes_the_state_and_gives_it_back(decoder):
    pasts = {
        "past.0.key": floats(2, GROUPS, 5, WIDTH),
        "past.0.value": -floats(2, GROUPS, 5, WIDTH),
    }
    inputs = tokens(2, 3) | pasts
    assert_same(decoder.run(inputs), in_onnx_runtime(PROTO, inputs))


def test_a_reset_begins_again_at_any_batch_size(decoder):
    state, _ = check_steps(PROTO, decoder, batch=2)
    state.reset()
    judge = Judge.of_decoder(PROTO, 3)
    for count in (2, 1):
        judge.check(state, tokens(3, count))


def test_states_share_a_model_from_several_threads(decoder):
    def conversation(seed):
        state = decoder.start()
        return [state.run(tokens(1 + seed % 3, 1 + n % 2, seed + n))[0] for n in range(40)]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(conversation, range(8)))
    for seed, results in enumerate(together):
        assert_same(results, conversation(seed))


def test_threads_that_share_a_state_take_turns(log):
    state, row = log.start(), {"x": np.ones((1, 3), "float32")}
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda _: state.run(row)[0][0], range(200)))
    assert sorted(sums) == list(range(2, 402, 2))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(log, duplicate):
    state, first = log.start(), floats(4, 3)
    assert_same(duplicate(state).run({"x": first}), state.run({"x": first}))
    twin = duplicate(state)
    for each, rows in [(twin, floats(1, 3)), (state, floats(2, 3))]:
        assert_same(each.run({"x": rows}), [2 * (first.sum(0) + rows.sum(0))])


def test_no_layer_stores_a_copy_of_a_cache():
    """A step of one token stores less than one cache holds. Without `state`, it stores them all."""
    typical, proto = {"past": 1000, "tokens": 1}, decoders.decoder(decoders.standard, layers=1)
    assert decoders.most_stored(ms.load_onnx(proto, typical=typical)) > 1000 * GROUPS * WIDTH
    model = ms.load_onnx(proto, typical=typical, state=True)
    assert decoders.most_stored(model) < 1000 * GROUPS * WIDTH


def test_a_growing_cache_is_moved_about_once_in_all(log, monkeypatch):
    moved, move = [], HostMemory.copy
    monkeypatch.setattr(HostMemory, "copy", lambda *x: (moved.append(x[-1]), move(*x)))
    state, rows = log.start(), floats(1000, 3)
    for row in rows:
        result = state.run({"x": row[None]})
    assert_same(result, [2 * rows.sum(0)])
    assert len(moved) < 10 and rows.nbytes // 2 < sum(moved) < 2 * rows.nbytes


@pytest.mark.large
def test_a_recurrent_state_starts_as_zeros_of_the_batchs_size():
    proto = decoders.lstm()
    state, zeros = compiled_with(proto).start(), np.zeros((1, 2, 5), "float32")
    judge = Judge(proto, {"h0": "hn", "c0": "cn"}, {"h0": zeros, "c0": zeros})
    for steps in (3, 1, 4):
        judge.check(state, {"x": floats(steps, 2, 6)})


def test_a_state_of_a_fixed_shape_survives_a_bad_index():
    state = compiled_with(decoders.counter(), {"count": "more"}).start()
    assert state.run({"index": np.array([2])})[0].tolist() == [30]
    with pytest.raises(ms.BoundsError):
        state.run({"index": np.array([3])})
    assert state.run({"index": np.array([0])})[0].tolist() == [20]
    state.reset()
    assert state.run({"index": np.array([0])})[0].tolist() == [10]


@pytest.mark.large
def test_a_window_grows_and_then_slides():
    proto = decoders.window()
    state = compiled_with(proto).start()
    judge = Judge(proto, {"past": "present"}, {"past": floats(2, 0, 3)})
    for rows in (1, 2, 3, 1, 6, 1):
        judge.check(state, {"x": floats(2, rows, 3)})


def test_a_step_of_no_tokens_changes_nothing(decoder):
    state, judge = decoder.start(), Judge.of_decoder(PROTO, 2)
    for count in (3, 1):
        assert state.run(tokens(2, 0))[0].shape == (2, 0, WORDS)
        judge.check(state, tokens(2, count))


def test_a_batch_of_none(decoder):
    state = decoder.start()
    assert [state.run(tokens(0, n))[0].shape for n in (2, 1)] == [(0, 2, WORDS), (0, 1, WORDS)]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (tokens(3, 1), ms.ArgumentError, r"'input_ids'.* is 3 and not 2.*of 'past\.0\.key'"),
        ({"input_ids": np.zeros(2, "int64")}, ms.ArgumentError, "'input_ids'"),
        ({"input_ids": np.full((2, 90), WORDS)}, ms.BoundsError, "Gather"),
        ({}, ms.ArgumentError, "input_ids"),
    ],
    ids=["batch", "rank", "token", "missing"],
)
def test_a_step_that_is_refused_leaves_the_state(decoder, inputs, error, message):
    state, judge = check_steps(PROTO, decoder)
    with pytest.raises(error, match=message):
        state.run(inputs)
    judge.check(state, tokens(2, 2))


def test_a_first_step_that_fails_fixes_no_batch_size(decoder):
    state = decoder.start()
    with pytest.raises(ms.BoundsError):
        state.run({"input_ids": np.full((5, 1), WORDS)})
    Judge.of_decoder(PROTO, 2).check(state, tokens(2, 2))


def test_a_state_longer_than_the_graph_takes_is_refused():
    state, row = compiled_with(decoders.positions(6)).start(), np.ones((1, 3), "float32")
    state.run({"x": row.repeat(4, 0)})
    with pytest.raises(ms.ArgumentError, match=r"cannot take.*kept = 4.*rows = 3"):
        state.run({"x": row.repeat(3, 0)})
    assert state.run({"x": row.repeat(2, 0)})[0].tolist() == [21] * 3


def test_a_state_that_outgrows_memory_stays_as_it_was(log, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 100_000)
    state, steps = log.start(), 0
    with pytest.raises(OutOfMemoryError, match="running 'log'"):
        for steps in range(20):  # noqa: B007
            state.run({"x": np.ones((1000, 3), "float32")})
    monkeypatch.undo()
    assert steps >= 4
    assert state.run({"x": np.ones((1, 3), "float32")})[0].tolist() == [2000 * steps + 2] * 3


def test_without_room_to_double_a_cache_takes_what_it_needs(log, monkeypatch):
    allocate = HostMemory.allocate

    def up_to_a_limit(self, size):
        if size > 20_000:
            raise MemoryError
        return allocate(self, size)

    monkeypatch.setattr(HostMemory, "allocate", up_to_a_limit)
    state, rows = log.start(), np.ones((1000, 3), "float32")
    state.run({"x": rows})
    state.run({"x": rows[:500]})
    with pytest.raises(OutOfMemoryError):
        state.run({"x": rows})
    assert state.run({"x": rows[:1]})[0].tolist() == [3002] * 3


@pytest.mark.parametrize(
    "state",
    [True, {"past.*": "present.*"}, {"past.0.*": "present.0.*", "*.0.key": "present.0.key"}],
)
def test_the_short_ways_to_name_a_state(state):
    pairs = {f"past.0.{part}": f"present.0.{part}" for part in decoders.PARTS}
    assert ms.load_onnx(PROTO, state=state).state == pairs


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ("past.0.key", ms.ArgumentError, "must be True, or like"),
        ({"past.0.kye": "present.0.key"}, ms.ArgumentError, r"input 'past\.0\.kye'"),
        ({"past.*": "next.*"}, ms.ArgumentError, r"output 'next\.0\.key'"),
        ({"past.*": "present.0.key"}, ms.ArgumentError, "cannot feed both"),
        ({"past.*": "present.*", "*key": "logits"}, ms.ArgumentError, "would feed"),
        ({"past.0.key": "logits"}, ms.ModelError, r"'logits'.*cannot feed the input 'past\.0\.key"),
    ],
)
def test_a_state_that_is_named_wrongly(state, error, message):
    with pytest.raises(error, match=message):
        ms.load_onnx(PROTO, state=state)


def test_a_state_that_cannot_be_found_or_cannot_grow():
    with pytest.raises(ms.ArgumentError, match="finds no usual names"):
        ms.load_onnx(decoders.counter(), state=True)
    with pytest.raises(ms.ModelError, match=r"'present'.*cannot feed the input 'past'"):
        ms.load_onnx(decoders.log(), {"kept": 4}, state=True)
