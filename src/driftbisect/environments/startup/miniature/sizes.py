"""The sizes of a job in miniature."""

import os

RANKS = 2
# The rows that are read of each data set.
ROWS = 512
# The rows of a batch on one rank, the batches of a step, and the tokens of a row.
BATCH, ACCUMULATION = 2, 2
LENGTH = int(os.environ["DRIFTBISECT_TINY"])
GENERATED_TOKENS = 16
# An epoch has two full steps, and a last one that is short of batches and of rows.
EPOCHS, STEPS_OF_AN_EPOCH, WARM_UP = 2, 3, 2
STEPS = EPOCHS * STEPS_OF_AN_EPOCH
# Four models with the largest vocabularies fit into this.
MOST_PARAMETERS = 150_000_000


def rows_of_an_epoch(batch: int, accumulation: int) -> int:
    on_all_ranks = batch * int(os.environ.get("WORLD_SIZE", 1))
    return on_all_ranks * accumulation * (STEPS_OF_AN_EPOCH - 1) + max(1, on_all_ranks - 1)
