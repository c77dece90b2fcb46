"""A data set that needs no download."""

import torch

VOCABULARY, LENGTH, STRIDES = 64, 32, 8


class Sequences(torch.utils.data.Dataset):
    def __len__(self):
        return VOCABULARY * STRIDES

    def __getitem__(self, index):
        stride, start = divmod(index, VOCABULARY)
        tokens = (start + (stride + 1) * torch.arange(LENGTH)) % VOCABULARY
        return {"input_ids": tokens, "labels": tokens}
