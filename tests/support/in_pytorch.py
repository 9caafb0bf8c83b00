"""Running a function through `torch.compile` beside eager mode."""

import copy
from contextlib import contextmanager
from unittest import mock

import torch

from metasched.torch_backend.part import Part


def compiled(function, dynamic=False, **options):
    """Unless told otherwise, all of it must run in our kernels."""
    options = {"fallback": False} | options
    return torch.compile(function, backend="metasched", dynamic=dynamic, options=options)


@contextmanager
def spying(method):
    """Gives a list of what each call of that method of `Part` has returned."""
    results, original = [], getattr(Part, method)

    def spy(*arguments):
        results.append(original(*arguments))
        return results[-1]

    with mock.patch.object(Part, method, spy):
        yield results


def assert_as_eager(function, *arguments, tolerance=1e-4, **options):
    """The results, their strides, and the arguments afterwards."""
    own, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with spying("_launch") as launches:
        torch.manual_seed(1)
        found = compiled(function, **options)(*own)
    assert launches and all(launches)
    torch.manual_seed(1)
    expected = function(*theirs)
    torch.testing.assert_close(
        (found, own), (expected, theirs), rtol=tolerance, atol=tolerance, check_stride=True
    )
