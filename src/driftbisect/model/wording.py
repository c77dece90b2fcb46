"""Says what went wrong in some cases, in words that need no knowledge of the checks."""

from collections.abc import Sequence

from driftbisect.model import case_id
from driftbisect.model.base import Model


class Wording(Model):
    """The words that a case's check gives for a title."""

    # What the check exercises, as in "DeepSpeed training".
    subject: str
    # By the labels of the case's id. Those that name the usual setting have no words.
    labels: dict[str, str] = {}
    # By the names of the quantities that it records.
    quantities: dict[str, str] = {}

    def title(self, outcome: str, signature: str, case: str, others: Sequence[str]) -> str:
        """Describe the case's failure, with the labels that the others of its check have too."""
        check, *labels = case_id.labels(case)
        siblings = [other for other in map(case_id.labels, others) if other[0] == check]
        shared = [label for label in labels if all(label in other for other in siblings)]
        settings = ", ".join(filter(None, (self.labels.get(label, label) for label in shared)))
        title = f"{self._symptom(outcome, signature)} in {self.subject}"
        return f"{title} ({settings})" if settings else title

    def _symptom(self, outcome: str, signature: str) -> str:
        if outcome == "hang":
            return "A hang"
        if outcome == "crash":
            return f"A crash ({signature})"
        if signature.startswith("rule broken: "):
            return f"A broken rule of training ({signature.partition(': ')[2]})"
        quantity, _, how = signature.rpartition(" ")
        if how == "off" and quantity != "metric":
            return f"Wrong {self.quantities.get(quantity, quantity.replace('_', ' '))}"
        return "NaN or infinity" if how == "finite" else "Changed results"
