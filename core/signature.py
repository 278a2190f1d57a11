"""Derives a JSON schema and argument validation from a function's signature."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin


class Parameters:
    """Every parameter of `function` after the first."""

    def __init__(self, function: Callable[..., Any]) -> None:
        import pydantic

        fields: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            kind = parameter.annotation
            notes = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
            description = next((note for note in notes if isinstance(note, str)), None)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (kind, pydantic.Field(default, description=description))
        settings = pydantic.ConfigDict(extra="forbid")
        self._model = pydantic.create_model(function.__name__, __config__=settings, **fields)
        self.schema: dict[str, Any] = _compact(self._model.model_json_schema())

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as their declared types. Raises ValueError naming each bad one."""
        import pydantic

        try:
            return dict(self._model.model_validate(arguments))
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ValueError(f"Invalid arguments. {'; '.join(faults)}.") from None


def _compact(schema: Any) -> Any:
    """Drop what costs tokens and tells the model nothing: titles and `or null`."""
    if isinstance(schema, list):
        return [_compact(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    compact = {
        key: {name: _compact(part) for name, part in value.items()}
        if key in ("properties", "$defs")
        else _compact(value)
        for key, value in schema.items()
        if key != "title" and value is not None and (key, value) != ("additionalProperties", False)
    }
    options = [option for option in compact.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        del compact["anyOf"]
        return options[0] | compact
    return compact | ({"anyOf": options} if options else {})
