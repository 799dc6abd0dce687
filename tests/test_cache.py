import copy

import numpy as np

from dragonfly_env.utils.cache import LRUCache


def test_the_least_recently_used_array_goes_first():
    cache = LRUCache(25_000)
    for key in "ab":
        cache.put(key, np.zeros(10_000, np.uint8))
    cache.get("a")
    cache.put("c", np.zeros(10_000, np.uint8))
    assert [cache.get(key) is not None for key in "abc"] == [True, False, True]
    assert 20_000 <= cache.nbytes <= 25_000


def test_an_oversized_array_stays_only_on_request():
    for keep_newest in (False, True):
        cache = LRUCache(10, keep_newest)
        cache.put("a", np.zeros(100))
        cache.put("b", np.zeros(100))
        assert len(cache) == keep_newest


def test_a_copy_starts_empty():
    cache = LRUCache(10_000)
    cache.put("a", np.zeros(3))
    twin = copy.deepcopy(cache)
    assert (len(cache), len(twin), twin.max_bytes) == (1, 0, 10_000)
