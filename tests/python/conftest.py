# SPDX-License-Identifier: MIT
import gc

import pytest
from engine import Engine


@pytest.fixture
def engine():
    """It checks that each registration has ended, once."""
    engine = Engine()
    yield engine
    gc.collect()
    assert engine.live == {}
    engine.close()


@pytest.fixture
def cache(engine):
    with engine.cache() as cache:
        yield cache
