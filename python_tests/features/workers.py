"""What the cache's tests run in other processes."""

import os

from python_tests.features import cases
from rsvqa_ext.features import FeatureCache, cache


def fill(folder, paths, started):
    """Fills the cache one image to a shard, so that most moments are in the middle of a write."""
    os.environ["RSVQA_CACHE"] = str(folder)
    cache.CHUNK_IMAGES = 1
    FeatureCache(cases.extractor(), paths, progress=lambda done, _: done and started.send(done))


def fill_together(folder, paths, barrier, results):
    """Both processes stop inside their first chunk until the other is inside one too."""
    os.environ["RSVQA_CACHE"] = str(folder)
    cache.CHUNK_IMAGES = 4
    extractor = cases.extractor()

    def meet_once(*arguments):
        del extractor.extract_from
        barrier.wait(timeout=60)
        return extractor.extract_from(*arguments)

    extractor.extract_from = meet_once
    filled = FeatureCache(extractor, paths)
    cases.assert_holds(filled, extractor, paths)
    results.put(filled.extracted)
