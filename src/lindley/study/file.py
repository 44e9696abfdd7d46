"""The study file: TOML, checked against a schema, and mapped onto `Study`."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lindley.errors import InputError, suggest
from lindley.factors import Factor, Levels, Range
from lindley.models.rivals import Rival
from lindley.space.groups import Group
from lindley.study.groups import Correlation
from lindley.study.study import Study

MAX_BYTES = 1_000_000
_BACKSLASH = re.compile(r'^[^#\n]*= *"[^"\n]*\\(?!["\n])', re.MULTILINE)
_PATH_REMEDY = (
    "A backslash in double quotes is an escape. Write a path with /, as in C:/data/a.csv."
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class FactorSection(Section):
    range: list[float] | None = Field(None, min_length=2, max_length=2, description="[low, high]")
    levels: list[float | str] | None = Field(None, description="The numbers or names allowed")
    min_gap: float = Field(0, description="The least difference between any two runs")
    unit: str = ""
    per: str | None = Field(None, description="A group, or experiment: one value for all its runs")


class DesignSection(Section):
    runs: int | None = Field(None, description="The number of new runs")
    criterion: str = Field("shannon", description="What makes a design good")
    targets: list[str] | str | None = Field(None, description="What is to be learned")
    local: bool = Field(False, description="Use a Fisher-based criterion at the prior mean")
    first_order: bool = Field(False, description="Linearise the model in its random effects")
    constraints: list[str] | str = Field([], description="Conditions on each run, or on counts")
    candidates: str | None = Field(None, description="A table of the runs allowed")
    max_replicates: int | None = Field(None, description="How often one run may be repeated")
    existing: str | None = Field(None, description="A table of runs that are already fixed")
    cost: str | float | None = Field(None, description="The cost of one run, as a formula")
    budget: float | None = Field(None, description="The most that the new runs may cost")


class GroupSection(Section):
    count: int | None = Field(None, description="The number of members")
    runs: int | list[int] | None = Field(None, description="For each member")
    arms: int | None = Field(None, description="The most plans that members may follow")
    effects: dict[str, str] = Field({}, description="Drawn afresh for each member")
    constraints: list[str] | str = Field([], description="Conditions on each member's runs")
    within: str | None = Field(None, description="The group that holds this one")


class CorrelationSection(Section):
    along: str | list[str] = Field(description="The factors that give the distance between runs")
    length_scale: str | float = Field(description="A number, or a parameter")
    kernel: str = Field("exponential", description="exponential, matern or squared-exponential")
    smoothness: float | None = Field(None, description="Of the Matern kernel")


class StateSection(Section):
    initial: str | float = Field(0.0, description="Its value at time 0")
    rate: str | float = Field(description="Its derivative by time")


class DoseSection(Section):
    state: str = Field(description="The state that receives it")
    amount: str | float = Field(description="The size of each dose")
    times: list[str | float] = Field(description="When it is given")
    duration: str | float | None = Field(None, description="How long an infusion lasts")


class OdeSection(Section):
    time: str = Field(description="The factor that is the time of observation")
    states: dict[str, StateSection] = Field(description="Names that the responses can use")
    doses: list[DoseSection] = Field([], description="Amounts added to states at given times")


class ModelSections(Section):
    ode: OdeSection | None = Field(None, description="Differential equations, solved from time 0")
    parameters: dict[str, str | float] = Field({}, description="Priors, and known values")
    model: dict[str, str | float] = Field({}, description="Quantities, each using earlier names")
    responses: dict[str, str] = Field({}, description="The distribution of each response")


class RivalSection(ModelSections):
    probability: float = Field(1, description="The prior weight of this model")


class StudyFile(ModelSections):
    """A Lindley study."""

    title: str = ""
    factors: dict[str, FactorSection] = Field(description="What is set in each run")
    rivals: dict[str, RivalSection] = Field({}, description="Models to be told apart")
    groups: dict[str, GroupSection] = Field({}, description="Subjects, blocks or plots")
    correlation: dict[str, CorrelationSection] = Field({}, description="Of each response's noise")
    design: DesignSection = DesignSection.model_validate({})


def load(path: str | Path) -> Study:
    """Read a study file. Paths inside it are relative to its folder."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError("a study file can be 1 MB at most. Is this the right file?")
        text = content.decode("utf-8-sig")
        return _build(StudyFile.model_validate(tomllib.loads(text)), path.parent, text)
    except OSError as error:
        problem = f"{error.strerror}. Check the path, or write a study with `lindley new`."
    except UnicodeDecodeError:
        problem = "this is not UTF-8 text. Save it as UTF-8."
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem = f"this is not valid TOML: {error}. {_toml_remedy(text)}"
    except ValidationError as error:
        problem = _explain(error)
    except InputError as error:
        problem = str(error)
    raise InputError(f"{path}: {problem}")


def _toml_remedy(text: str) -> str:
    if _BACKSLASH.search(text):
        return _PATH_REMEDY
    # A word processor or a web page leaves characters that look right and are not.
    for number, line in enumerate(text.split("\n"), 1):
        if odd := re.match("[^\"'#]*?([\u00a0\u202f\u2018\u2019\u201c\u201d\u2212])", line):
            name = unicodedata.name(odd[1]).lower()
            return f"Line {number} has a {name}. Type it again as a plain character."
    return "Formulas and priors go in double quotes."


def _build(file: StudyFile, folder: Path, text: str) -> Study:
    for path in filter(None, (file.design.candidates, file.design.existing)):
        if re.search("[\b\t\n\f\r]", path):  # valid TOML, as "data\new.csv" is
            raise InputError(f"{path!r} is not a path. {_PATH_REMEDY}")
    return Study(
        {name: _factor(name, section) for name, section in file.factors.items()},
        **file.model_dump(include=set(ModelSections.model_fields)),
        rivals={name: Rival(**section.model_dump()) for name, section in file.rivals.items()},
        groups={name: Group(**dict(section)) for name, section in file.groups.items()},
        correlation={name: Correlation(**dict(own)) for name, own in file.correlation.items()},
        **dict(file.design),
        title=file.title,
        folder=folder,
        text=text,
    )


def _factor(name: str, section: FactorSection) -> Factor:
    try:
        if section.range and section.levels is None:
            return Range(
                section.range[0], section.range[1], section.min_gap, section.unit, section.per
            )
        if section.levels is None or section.range:
            raise InputError("Give either range = [low, high] or levels = [...].")
        if section.min_gap:
            raise InputError("min_gap goes with a range. With levels, use max_replicates.")
        return Levels(section.levels, section.unit, section.per)  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"Factor {name}: {error}") from None


def _explain(error: ValidationError) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    schema = StudyFile.model_json_schema()
    node: Any = schema
    path: list[str] = []
    for key in map(str, first["loc"]):
        node = node["anyOf"][0] if "anyOf" in node else node
        node = schema["$defs"][node["$ref"].split("/")[-1]] if "$ref" in node else node
        keys = node.get("properties", {})
        if keys and key not in keys:
            place = f" in [{'.'.join(path)}]" if path else ""
            return f"unknown key '{key}'{place}. {suggest(key, keys)}"
        if not (inner := keys.get(key) or node.get("additionalProperties") or node.get("items")):
            break
        node, path = inner, [*path, key]
    if first["type"] == "missing":
        return f"'{'.'.join(path)}' is missing. Add it; `lindley new` writes an example."
    if first["type"] == "model_type" and path[0] == "factors":
        return f"write the factor as {path[-1]} = {{ range = [0, 1] }} or {{ levels = [1, 2] }}."
    expected = first["msg"].replace("Input should", "should").split(" or instance")[0]
    return f"{'.'.join(path)} = {repr(first['input'])[:60]}: {expected[0].lower()}{expected[1:]}."
