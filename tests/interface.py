"""The interface as plain data. `python tests/interface.py STUDY` prints what the manual shows of it, for a release."""

import dataclasses
import inspect
import itertools
import json
import re
import sys
from pathlib import Path

import pandas as pd
import pydantic
import typer

import scaling
from scaling.cli import app
from scaling.study.config import RunConfig


def parameters(function):
    return [
        {"name": name, "kind": parameter.kind.name}
        | ({} if parameter.default is parameter.empty else {"default": repr(parameter.default)})
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    if issubclass(thing, Exception):
        return {"bases": [base.__name__ for base in thing.__mro__[1:]]}
    own = [name for name in vars(thing) if not name.startswith(("_", "model_"))]
    if issubclass(thing, pydantic.BaseModel):
        own += thing.model_fields
    elif dataclasses.is_dataclass(thing):
        own += [field.name for field in dataclasses.fields(thing)]
    return {"parameters": parameters(thing), "attributes": sorted(set(own))}


def commands(command, words=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = {
        flag: {"required": option.required, "switch": option.is_flag, "repeats": option.multiple}
        | {"default": str(option.default)}
        for option in command.params
        if option not in arguments
        for flag in option.opts
    }
    yield " ".join(words), {"arguments": [[each.nargs, each.required] for each in arguments], "options": options}


def keys_of(content, prefix=""):
    """Return the path of every key in some JSON."""
    if isinstance(content, list | tuple):
        return {key for item in content for key in keys_of(item, prefix)}
    if not isinstance(content, dict):
        return set()
    return {path for key, value in content.items() for path in (prefix + key, *keys_of(value, f"{prefix}{key}."))}


def columns(study):
    paper, table = scaling.read_table("paper"), scaling.read_table(study)
    frames = {
        "read_table": table,
        "paper": paper,
        "study_histories": scaling.study_histories(study),
        "compute_points": scaling.compute_points(table),
        "data_points": scaling.data_points(table),
        "patch_points": scaling.patch_points(paper),
        "curve_points": scaling.curve_points(scaling.compute_points(table), scaling.study_histories(study)),
        "paper_data_points": scaling.paper_data_points(),
        "paper_vtab_points": scaling.paper_vtab_points(),
    }
    fits = scaling.fit_laws(paper, "train_flops", "imagenet", predict=[1e22], targets=[0.88])
    grid = pd.DataFrame(itertools.product([1e6, 1e7, 1e8], [1e7, 1e8, 1e9]), columns=["params", "images_seen"])
    grid = grid.eval("loss = 1 + 400 / params ** 0.3 + 400 / images_seen ** 0.3")
    grid = grid.eval("train_flops = 6 * params * images_seen")
    fits += scaling.fit_laws(grid, ["params", "images_seen"], "loss", budgets=[1e20])
    fits += scaling.fit_laws(grid, "params", "loss", form="isoflop")
    records = {
        "study_status": scaling.study_status(study),
        "describe_models": scaling.describe_models(["ViT-nano"], image_size=28),
        "plan_sweeps": scaling.plan_sweeps("demo-data").to_dict(),
        "check_source": scaling.check_source("digits").to_dict(),
        "compare_families": [scaling.compare_families(each).to_dict() for each in (paper, table)],
        "fit_laws": [fit.to_dict() for fit in fits],
    }
    return {name: list(frame) for name, frame in frames.items()} | {k: sorted(keys_of(v)) for k, v in records.items()}


def interface(study):
    return {
        "names": {name: describe(getattr(scaling, name)) for name in scaling.__all__},
        "commands": dict(commands(typer.main.get_command(app))),
        "sweep_keys": list(RunConfig.model_fields),
        "columns": columns(study),
    }


def documented(whole, root):
    """Keep the names, flags, keys and columns that the manual under `root` shows. Only those are promised."""
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    text = " ".join(page.read_text() for page in pages if page.stem not in ("architecture", "contributing"))
    words = set(re.findall(r"[\w/-]+", text))
    names = {
        name: about | {"attributes": [each for each in about.get("attributes", ()) if each in words]}
        for name, about in whole["names"].items()
        if re.search(rf"(`|scaling\.){name}\b", text)
    }
    commands = {
        name: about | {"options": {flag: option for flag, option in about["options"].items() if flag in words}}
        for name, about in whole["commands"].items()
    }
    columns = {
        source: [key for key in keys if set(key.split(".")) <= words]
        for source, keys in whole["columns"].items()
        if source in names or source == "paper"
    }
    keys = [key for key in whole["sweep_keys"] if key in words]
    return {"names": names, "commands": commands, "sweep_keys": {"all": keys}, "columns": columns}


def as_text(promised):
    # A line for each entry, so that the file is short and can be compared by eye.
    parts = (
        f'"{part}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}"
        for part, entries in promised.items()
    )
    return "{\n" + ",\n".join(parts) + "\n}"


if __name__ == "__main__":
    print(as_text(documented(interface(sys.argv[1]), Path(scaling.__file__).parents[1])))
