from typing import NamedTuple

import numpy as np
import pytest

from langmem_tools import ConfigurationError
from langmem_tools.ranking.network import Network, as_rows, input_names, load_model, save_models


class Size(NamedTuple):
    width: float
    height: float


class Inputs(NamedTuple):
    weight: float
    sizes: list[Size]
    box: Size | None


def test_names_and_columns_come_in_one_order():
    assert input_names(Inputs, without=["box"]) == ["weight", "sizes.width", "sizes.height"]
    rows = as_rows(Inputs(9, [Size(1, 2), Size(3, 4)], None), 2)
    assert rows.tolist() == [[9, 1, 2], [9, 3, 4]]


@pytest.mark.parametrize(
    ("inputs", "named"), [(["width", "depth"], "depth, height"), (["height", "width"], "order")]
)
def test_weights_that_were_fitted_on_other_inputs_do_not_load(tmp_path, inputs, named):
    arrays = np.ones((2, 3)), np.ones(3), np.ones((3, 1)), np.ones(1)
    path = tmp_path / "weights.npz"
    save_models(path, {"sizes": Network(np.array(input_names(Size)), *arrays)})
    assert load_model(path, "sizes", Network, input_names(Size)).hidden.shape == (2, 3)
    with pytest.raises(ConfigurationError, match=named):
        load_model(path, "sizes", Network, inputs)
