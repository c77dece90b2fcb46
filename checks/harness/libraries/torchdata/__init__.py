"""torchdata, whose loader accelerate uses to save a position in an epoch."""

from ..library import Library

LIBRARY = Library("torchdata", modules=("torchdata",))
