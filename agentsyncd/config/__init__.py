"""Settings. `model` and `home` are light; only `load` imports pydantic."""
