"""Questions, answers and images, from every format that the package reads. No torch is needed."""

from rsvqa_ext.data.answers import BINS
from rsvqa_ext.data.cache import cache_folder
from rsvqa_ext.data.dataset import Dataset, DataSettings
from rsvqa_ext.data.digests import image_digests
from rsvqa_ext.data.downloads import DOWNLOADS, download
from rsvqa_ext.data.pixels import ImageSource, Picture, Pixels, read_picture, read_window
from rsvqa_ext.data.predictions import check_predictions_path, write_predictions
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.rasters import PLAIN_FORMATS, check_image, ground_resolution, open_image
from rsvqa_ext.data.readers import open_data
from rsvqa_ext.data.readers.scenes import write_scenes
from rsvqa_ext.data.summary import ImageSummary, sample_pictures, summarise_pictures
from rsvqa_ext.data.task import UNSEEN, SoftTargets, Task
from rsvqa_ext.data.words import PADDING, UNKNOWN, Vocabulary, split_words

__all__ = [
    "BINS",
    "DOWNLOADS",
    "PADDING",
    "PLAIN_FORMATS",
    "UNKNOWN",
    "UNSEEN",
    "Column",
    "DataSettings",
    "Dataset",
    "ImageSource",
    "ImageSummary",
    "Picture",
    "Pixels",
    "Questions",
    "SoftTargets",
    "Task",
    "Vocabulary",
    "cache_folder",
    "check_image",
    "check_predictions_path",
    "download",
    "ground_resolution",
    "image_digests",
    "open_data",
    "open_image",
    "read_picture",
    "read_window",
    "sample_pictures",
    "split_words",
    "summarise_pictures",
    "write_predictions",
    "write_scenes",
]
