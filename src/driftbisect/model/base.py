"""What all parts of the report share: their base class, and text that is safe to show."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from driftbisect.util.redact import clean

# Text that may come from outside. Secrets and control characters are removed as it is assigned.
Text = Annotated[str, BeforeValidator(clean)]


class Model(BaseModel):
    model_config = ConfigDict(validate_assignment=True, serialize_by_alias=True)
