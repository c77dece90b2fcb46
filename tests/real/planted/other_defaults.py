"""A case of defaults, on a stack whose Trainer has another default and on one that has not."""

from dataclasses import dataclass
from functools import partialmethod

from _bundled.defaults import Defaults

from harness.stack import transformers


@dataclass(frozen=True)
class OtherDefaults(Defaults):
    fault: str

    def load(self, folder, device):
        if self.fault == "beta2":
            arguments = transformers.TrainingArguments
            arguments.__init__ = partialmethod(arguments.__init__, adam_beta2=0.9)
        return super().load(folder, device)


FULL = [OtherDefaults("trainer", fault) for fault in ("none", "again", "beta2")]
