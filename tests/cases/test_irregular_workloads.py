import numpy as np
import pytest

import metasched as ms
from metasched.runner.data import make_example
from support.checking import assert_samples_right
from support.irregular import IRREGULAR


@pytest.mark.large
@pytest.mark.parametrize("make", IRREGULAR)
def test_it_tunes_and_agrees_with_numpy(make):
    workload, numpy = make()
    result = ms.tune(workload, trials=6, seed=0)
    assert [record.error for record in result.records if record.error] == []
    arrays = make_example(workload, None, {}, seed=1).inputs
    np.testing.assert_allclose(result.kernel(*arrays), numpy(*arrays), rtol=1e-4, atol=1e-4)
    assert_samples_right(workload, arrays)
