import os
from pathlib import Path

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real samples, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("JAXSEG_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("set JAXSEG_TEST_DATA to a folder of real samples")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A folder of coloured boxes on noise: 10 training and 5 validation images of mixed sizes."""
    from tests import tiny

    return tiny.write_shapes(tmp_path_factory.mktemp("shapes"))
