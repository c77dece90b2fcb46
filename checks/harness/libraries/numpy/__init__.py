"""numpy, which every case needs and which is imported first."""

from ...stack import np
from ..library import Library
from ..transformers.adapters import overridden_pins

# The adapter is for transformers. It runs here, ahead of every other import, because DeepSpeed and
# accelerate import transformers themselves.
LIBRARY = Library(
    "numpy",
    modules=("numpy",),
    after=(),
    legacy_adapters=(overridden_pins,),
    seed=lambda seed: np.random.seed(seed),
)
