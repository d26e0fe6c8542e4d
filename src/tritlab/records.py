"""The base of the pydantic models that check what files hold."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable fields of exact types, with finite numbers. A key that it does not know is passed over."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


class Settings(Record):
    """A record that refuses an unknown key, which is usually a typing mistake."""

    model_config = ConfigDict(extra="forbid")
