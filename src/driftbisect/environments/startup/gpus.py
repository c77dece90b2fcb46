"""Keeps each Python process of the user's command on the GPUs that the report names."""

import os


def confine() -> None:
    """Put CUDA_VISIBLE_DEVICES right, if a launcher has set it without regard to ours.

    `deepspeed --num_gpus 2` sets it to "0,1", whatever it was before. Such numbers are taken as
    places among the allowed GPUs, of which there may be none.
    """
    allowed = list(filter(None, os.environ["DRIFTBISECT_GPUS"].split(",")))
    setting = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(allowed))
    asked = list(filter(None, setting.replace(" ", "").split(",")))
    if not set(asked) <= set(allowed):
        by_place = {str(place): address for place, address in enumerate(allowed)}
        asked = [by_place[place] for place in asked if place in by_place]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(asked)
