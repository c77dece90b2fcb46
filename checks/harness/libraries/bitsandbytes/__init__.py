"""bitsandbytes, which needs no adapter."""

from ..library import Library

LIBRARY = Library("bitsandbytes", modules=("bitsandbytes",), state=r"bitsandbytes(\..*)?")
