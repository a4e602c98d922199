"""Reading labelled images from wherever a user keeps them."""

from layerwise.data.dataset import Dataset, Split
from layerwise.data.loading import load_data, load_test_split

__all__ = ["Dataset", "Split", "load_data", "load_test_split"]
