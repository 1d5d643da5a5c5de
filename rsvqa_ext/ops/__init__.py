from rsvqa_ext.ops import reference
from rsvqa_ext.ops.reference import *
