"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Typed, frozen, keyword-only settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def active(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON values. Stages are shared by these."""
        return self.model_dump(mode="json")
