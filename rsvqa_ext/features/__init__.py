"""From pictures to the maps and regions that the models read, and the cache that keeps them."""

from rsvqa_ext.features.backbones import fast_bfloat16
from rsvqa_ext.features.cache import FeatureCache
from rsvqa_ext.features.extractor import Extractor
from rsvqa_ext.features.settings import FeatureSettings
from rsvqa_ext.features.spec import FeatureSpec
from rsvqa_ext.features.tensors import Features
from rsvqa_ext.features.text import TextEncoder, load_pretrained

__all__ = [
    "Extractor",
    "FeatureCache",
    "FeatureSettings",
    "FeatureSpec",
    "Features",
    "TextEncoder",
    "fast_bfloat16",
    "load_pretrained",
]
