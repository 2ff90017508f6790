"""What every answer ends with: warnings about its runs, its files, and the gallery of its model's mistakes."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaling.asking.answer import Answer, Finding
from scaling.asking.asked import Asked
from scaling.deploy.held_out import stored_logits
from scaling.deploy.mistakes import find_mistakes
from scaling.families import family_name
from scaling.optimize.sweep_text import sweep_text
from scaling.stats.caution import Caution
from scaling.stats.cautions import from_notes
from scaling.study.answers import ANSWER, ANSWER_SWEEP
from scaling.study.damage import has_weights, read_run
from scaling.study.files import replacing, write_json
from scaling.study.folder import Study
from scaling.study.gallery import GALLERY
from scaling.study.journal import Trial
from scaling.study.ledger import damage_notes, read_ledger
from scaling.study.run import SEARCH_LABEL
from scaling.study.units import format_bytes

_MUCH_DISK_BYTES = 1e9
# Up to about five seconds of one core. Past that, the gallery waits for `scaling mistakes`.
_MOST_GALLERY_FLOPS = 2e11
_MOST_GALLERY_IMAGES = 20_000


def _cautions(asked: Asked, findings: Sequence[Finding]) -> Iterator[Caution]:
    yield from from_notes(damage_notes(asked.out, read_ledger(Study(asked.out))))
    yield from asked.cautions
    for finding in findings:
        place = finding.comparison.budget, finding.subset
        for caution in finding.comparison.cautions:
            # The test split is the same at every place, so a warning about its size is given once.
            if caution.kind != "small test split":
                yield replace(caution, place=place)
            elif finding is findings[-1]:
                yield caution
    for family, count in Counter(trial.family for trial in asked.journal.trials if trial.failed).items():
        yield Caution("failed runs", {"count": count}, family)


def _outcome(asked: Asked, family: str, finding: Finding) -> str:
    comparison = finding.comparison
    if family in comparison.unscored:
        return f"has no score, since {comparison.unscored[family]}"
    if not finding.has_leader:
        return "learnt nothing"
    leader = comparison.ranking[0]
    if leader.family == family:
        return "won" if comparison.winner else f"leads ({comparison.verdict})"
    value = next(standing.value for standing in comparison.ranking if standing.family == family)
    behind = f"{asked.score.write_gap(abs(leader.value - value))} behind {family_name(leader.family)}"
    return f"is ruled out, {behind}" if family in comparison.ruled_out else f"is not ruled out, {behind}"


def _spending(asked: Asked, family: str, findings: Sequence[Finding]) -> dict[str, Any]:
    paid_for = [trial for trial in asked.journal.trials if trial.family == family and not trial.had]
    search_flops = [trial.flops for trial in paid_for if not trial.is_fresh]
    seed_flops = [trial.flops for trial in paid_for if trial.is_fresh]
    if len(findings) == 1:
        outcome = f"It {_outcome(asked, family, findings[0])}."
    else:
        outcome = " ".join(f"At {each.place} it {_outcome(asked, family, each)}." for each in reversed(findings))
    return {
        "family": family,
        "search_runs": len(search_flops),
        "search_flops": sum(search_flops),
        "seed_runs": len(seed_flops),
        "seed_flops": sum(seed_flops),
        "outcome": outcome,
    }


def _about_disk(study: Path) -> list[str]:
    files = (path for pattern in ("runs/*/*.safetensors", "trunks/*/*.ckpt") for path in study.glob(pattern))
    size = sum(path.stat().st_size for path in files)
    if size <= _MUCH_DISK_BYTES:
        return []
    return [f"Weights and checkpoints take {format_bytes(size)}: see `scaling clean`."]


def _write_gallery(asked: Asked, finding: Finding) -> None:
    (asked.out / GALLERY).unlink(missing_ok=True)
    folder = Path(finding.model)
    run = read_run(folder)
    if not run or not finding.has_leader or not has_weights(folder):
        return
    images = asked.runs.held_out_images("val") + asked.runs.held_out_images("test")
    is_quick = images <= _MOST_GALLERY_IMAGES and images * run.forward_flops <= _MOST_GALLERY_FLOPS
    if is_quick or stored_logits(folder):
        find_mistakes(folder, run, asked.runs.source, ["val", "test"])


def record_answer(
    asked: Asked, findings: list[Finding], tested: Sequence[Trial], trained_now: int, recipe: str, **fields: Any
) -> Answer:
    """Return the answer, and write all of its files but the report. `tested` are the runs behind its scores.

    `fields` are any further fields of the answer.
    """
    source = asked.runs.source
    families = [_spending(asked, family, findings) for family in findings[-1].picks]
    answer = Answer(
        data=f"{source.name} (synthetic)" if source.synthetic else source.name,
        answers=findings,
        spent_flops=sum(row["search_flops"] + row["seed_flops"] for row in families),
        spent_seconds=asked.journal.seconds,
        runs=len({trial.run_id for trial in asked.journal.trials}),
        trained_now=trained_now,
        report=str(asked.out / "report" / "index.html"),
        sweep=str(asked.out / ANSWER_SWEEP),
        metric=asked.score.name,
        recipe=recipe,
        notes=[*asked.notes(), *_about_disk(asked.out)],
        cautions=list(_cautions(asked, findings)),
        families=families,
        **fields,
    )
    header = "The runs behind the answer of `scaling ask`. `scaling run` trains them, and `scaling compare` ranks them."
    text = sweep_text(SEARCH_LABEL, [header], list(map(asked.runs.keys, tested)))
    record = answer.to_dict() | {"answered_at": time.time()}
    # The study's copies are of the latest question, and each question keeps its own.
    for folder in (asked.folder, asked.out):
        write_json(folder / ANSWER, record)
        with replacing(folder / ANSWER_SWEEP) as partial:
            partial.write_text(text, encoding="utf-8")
    _write_gallery(asked, findings[-1])
    return answer
