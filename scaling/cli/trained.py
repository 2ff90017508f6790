"""The commands that work on models: transfer, inspection, inference speed, prediction and export."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import scaling
from scaling.cli.options import Overrides, Slurm, TrustCode, Workers, overrides_of, with_data_flags, with_hardware_flags
from scaling.cli.output import AsJson, show, show_json, show_table
from scaling.study.units import format_bytes, format_flops

commands = typer.Typer()

_MODEL_HELP = "A run folder, a study folder, timm:NAME or hf:REPO."
OneModel = Annotated[str, typer.Argument(help="A study, for its answer's model; a run, as STUDY/ID; or an export.")]


def _transfer_row(score: "scaling.Score", protocol: str) -> dict[str, object]:
    row: dict[str, object] = {
        "model": score.model,
        "run_id": score.run_id,
        "score": score.column,
        "accuracy": f"{score.accuracy:.4f}",
    }
    if protocol == "fewshot":
        row["std"] = score.std and f"{score.std:.4f}"
    else:
        row["lr"] = score.lr
        row["flops"] = score.train_flops and format_flops(score.train_flops)
    if not score.is_transfer:
        row["note"] = "its own pre-training data, not transfer"
    else:
        row["note"] = "synthetic" if score.synthetic else ""
    return row


def _prediction_row(prediction: Mapping[str, Any]) -> dict[str, object]:
    row = dict(prediction)
    row["probability"] = f"{prediction['probability']:.3f}"
    if "labels" in prediction:
        row["labels"] = "; ".join(f"{name} {probability:.3f}" for name, probability in prediction["labels"].items())
    return row


@commands.command()
@with_hardware_flags
def transfer(
    model: Annotated[str, typer.Argument(help=_MODEL_HELP)],
    tasks: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|PATH", help="A source or a VTAB-1k folder. Repeat it for more. [default: suite]"),
    ] = None,
    protocol: Annotated[str, typer.Option(help="fewshot, finetune or vtab.")] = "fewshot",
    shots: Annotated[list[int] | None, typer.Option(min=1, help="Images a class. [default: 1, 5, 10, 25]")] = None,
    features: Annotated[
        int | None, typer.Option(min=1, help="Probe this many principal components of every model. [default: all]")
    ] = None,
    max_test_images: Annotated[
        int | None, typer.Option(min=1, help="Score only this many test images, drawn from all classes.")
    ] = None,
    assignments: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The study folder for fine-tuning runs.")] = None,
    workers: Workers = None,
    slurm: Slurm = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
    *,
    resources: "scaling.Resources",
) -> None:
    """Score trained models on other tasks: by a few-shot probe, by fine-tuning, or by VTAB-1k's protocol."""
    from scaling.transfer.fewshot import SHOTS

    scores = scaling.evaluate_transfer(
        model,
        tasks or "suite",
        protocol,
        shots=shots or SHOTS,
        features=features,
        max_test_images=max_test_images,
        overrides=overrides_of(assignments),
        out=out,
        workers=workers,
        resources=resources,
        slurm=slurm,
        trust_code=trust_code,
    )
    if as_json:
        show_json([score.to_dict() for score in scores])
    else:
        show_table([_transfer_row(score, protocol) for score in scores])


@commands.command()
@with_data_flags
def inspect(
    models: Annotated[list[str], typer.Argument(help=_MODEL_HELP)],
    data: Annotated[str, typer.Option(help="The source to take images from.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the figures. [default: STUDY/inspection]")] = None,
    images: Annotated[int, typer.Option(min=1, help="Images to average attention over.")] = 128,
    trust_code: TrustCode = False,
    *,
    options: dict[str, Any],
) -> None:
    """Draw a model's filters, position embeddings, attention distances and rollout."""
    show(str(scaling.inspect_models(models, data, out, images, trust_code=trust_code, **options)))


@commands.command()
def speed(
    names: Annotated[list[str], typer.Argument(help="Model names.")],
    image_size: Annotated[
        list[int] | None, typer.Option(min=4, max=4096, help="Repeat it for more sizes. [default: 224]")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1)] = 32,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the figures. A study's report shows those in STUDY/inference.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure inference speed and peak memory, by model and input size."""
    rows = scaling.compare_inference(names, image_size or [224], batch_size, out)
    if as_json:
        show_json(rows)
        return
    show_table(
        [
            {
                "model": row["model"],
                "image_size": row["image_size"],
                "images/s": f"{row['images_per_second']:,.1f}",
                "peak memory": format_bytes(row["peak_bytes"]),
                "hardware": row["hardware"],
            }
            for row in rows
        ]
    )


@commands.command()
def predict(
    model: OneModel,
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    top: Annotated[int | None, typer.Option(min=1, help="Also list this many of the likeliest classes.")] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Label images, prepared exactly as the model's test images were."""
    predictions = scaling.predict(model, images, top=top, trust_code=trust_code)
    if as_json:
        show_json(predictions)
    else:
        show_table([_prediction_row(prediction) for prediction in predictions])


@commands.command()
def mistakes(
    model: Annotated[str, typer.Argument(help="A study, for its answer's model, or a run, as STUDY/ID.")],
    training: Annotated[
        bool, typer.Option("--training", help="Add a probe's cross-validated training images.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(help="Also save the list in this new file.")] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """List the held-out images that a model gets wrong, the most confident first. Many have wrong labels."""
    if csv and (csv.exists() or not csv.parent.is_dir()):
        raise scaling.InputError(f"--csv {csv} is not a new file in a folder that exists. Choose another name.")
    predictions = scaling.mistakes(model, training=training, trust_code=trust_code)
    if csv:
        import pandas as pd

        table = pd.DataFrame(predictions, columns=["path", "label", "predicted", "probability", "split"])
        csv.write_text(scaling.to_csv(table), encoding="utf-8", errors="surrogateescape")
    if as_json:
        show_json(predictions)
    else:
        here = f"{Path.cwd()}{os.sep}"
        show_table([_prediction_row(row | {"path": row["path"].removeprefix(here)}) for row in predictions])


@commands.command()
def export(
    run: OneModel,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write model.onnx.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Save a model with its classes, its preprocessing and a model card, for use without this package."""
    show(str(scaling.export_model(run, out, onnx=onnx, trust_code=trust_code)))
