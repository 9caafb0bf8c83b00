"""The quick part of `make code-diff`, and that the comparison sees what it should."""

import pytest

from code_diff.corpus import read_corpus
from code_diff.differences import Verdict, difference, verdict
from code_diff.expected import EXPECTED, digest_line, quick_part
from code_diff.lowering import Lowered, lowered


@pytest.fixture(scope="module")
def corpus():
    return read_corpus()


def test_stored_traces_give_the_expected_code_and_the_untuned_choices_stay(corpus):
    lines = [digest_line(case, lowered(case)) for case in quick_part(corpus)]
    assert lines == EXPECTED.read_text().splitlines(), (
        "See the differences with `make code-diff`, then `make code-diff ARGS=--accept`."
    )


def test_the_comparison_tells_other_code_from_other_names(corpus):
    case = next(each for each in corpus if each.name == "suite/GMM/0")
    old = lowered(case)
    renamed = Lowered(old.text.replace("%t", "%t9"), 0)
    subtracting = Lowered(old.text.replace("fadd", "fsub"), 0)
    assert verdict(case, old, old) is Verdict.SAME
    assert verdict(case, old, renamed) is Verdict.SAME_MACHINE_CODE
    assert not difference(old, renamed)
    assert verdict(case, old, subtracting) is Verdict.OTHER_CODE
    assert "+  %t = fsub" in difference(old, subtracting)
    assert verdict(case, old, lowered(case._replace(trace="{}"))) is Verdict.FAILS
