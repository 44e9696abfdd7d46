"""`lindley new`."""

import json
import shlex
import tomllib
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lindley.errors import InputError, suggest
from lindley.files.writing import write_text

EXAMPLES = (
    "pk",
    "dose-response",
    "enzyme",
    "screen",
    "surface",
    "ode",
    "rivals",
    "population",
    "split-plot",
)
SCHEMA_FILE = "lindley.schema.json"


def new(
    example: Annotated[
        str | None, Argument(help=f"One of {', '.join(EXAMPLES)}. The first by default.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The file to write: EXAMPLE.toml, or study.toml, by default.")
    ] = None,
    schema: Annotated[
        bool, Option("--schema", help="Only print the JSON Schema of the study file.")
    ] = False,
) -> None:
    """Write a commented study to start from.

    Its JSON Schema goes beside it, for completion in editors. No file is ever overwritten.
    """
    if schema:
        if example or out:
            raise InputError("--schema prints the schema, and takes no example or --out.")
        print(_schema(), end="")
        return
    name = (example or EXAMPLES[0]).lower().removesuffix(".toml")
    if name not in EXAMPLES:
        hint = suggest(name, EXAMPLES)
        raise InputError(f"There is no example '{example}'. {hint} To name the file, use --out.")
    path = out or Path(f"{name if example else 'study'}.toml")
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists. Choose another name with --out.")
    write_text(path, f"#:schema ./{SCHEMA_FILE}\n{_text(name)}")
    if not (beside := path.with_name(SCHEMA_FILE)).exists():
        with suppress(InputError):  # the study works without it
            write_text(beside, _schema())
    print(f"Wrote {path}. Edit it, then run: lindley design {shlex.quote(str(path))}")
    if not example:
        print("\nOther starting points, as `lindley new EXAMPLE`:")
        for other in EXAMPLES[1:]:
            print(f"  {other:15}{tomllib.loads(_text(other))['title']}")


def _text(example: str) -> str:
    return (files("lindley.cli") / "studies" / f"{example}.toml").read_text("utf-8")


def _schema() -> str:
    from pydantic.json_schema import GenerateJsonSchema

    from lindley.criteria.catalogue import CRITERIA
    from lindley.study.file import StudyFile

    class ForToml(GenerateJsonSchema):
        """TOML has no null, so an editor must not offer one."""

        def nullable_schema(self, schema: Any) -> dict[str, Any]:
            return self.generate_inner(schema["schema"])

        def default_schema(self, schema: Any) -> dict[str, Any]:
            if schema.get("default") in (None, "", [], {}) or schema["schema"]["type"] == "model":
                return self.generate_inner(schema["schema"])
            return super().default_schema(schema)

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    found = StudyFile.model_json_schema(schema_generator=ForToml)
    found["$defs"]["DesignSection"]["properties"]["criterion"]["enum"] = list(CRITERIA)
    return json.dumps({"$schema": ForToml.schema_dialect, **found}, indent=2) + "\n"
