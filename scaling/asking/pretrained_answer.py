"""From the probes and fine-tunes of pretrained backbones to an answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from scaling.asking.answer import Answer, Finding, Pick
from scaling.asking.held_out_scores import HeldOutScores, finished_runs
from scaling.asking.page import write_pretrained_page
from scaling.asking.pretrained import Pretrained
from scaling.asking.probes import is_probe
from scaling.asking.question import as_typed
from scaling.asking.recording import record_answer
from scaling.asking.seeds import DECIDED, Stop
from scaling.errors import LaunchError
from scaling.stats.caution import Caution
from scaling.stats.cautions import never_recognised
from scaling.stats.comparison import Comparison, Margin, Standing
from scaling.stats.decision import NOTHING_LEARNT, WINNER, Searched
from scaling.stats.estimate import LEVEL, Estimate, known
from scaling.stats.held_out import HELD_OUT
from scaling.study.damage import CLEANED, LOGITS, WEIGHTS, read_result
from scaling.study.files import write_json
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial
from scaling.study.overlap import overlap_warnings
from scaling.study.run import Run

# The settings that the summary prints.
_PROBE_KEYS = ("model", "image_size")
_FINE_TUNE_KEYS = (*_PROBE_KEYS, "budget", "lr")
# If nothing was fine-tuned, the answer suggests this many times the spend.
_SUGGESTED_SPEND_RATIO = 4


def _without_lr(trial: Trial) -> dict[str, object]:
    return {key: value for key, value in trial.settings.items() if key != "lr"}


def _pick(asked: Pretrained, pick: Trial, seed: Trial) -> Pick:
    probe = asked.probe_at(pick.place, pick.family)
    sign = asked.score.sign
    settings = asked.runs.keys(seed)
    del settings["seed"]
    fine_tunes = asked.fine_tunes_at(pick.place, pick.family)
    neighbours = [trial for trial in fine_tunes if trial is not pick and _without_lr(trial) == _without_lr(pick)]
    has_higher_lr = any(trial.settings["lr"] > pick.settings["lr"] for trial in neighbours)
    has_lower_lr = any(trial.settings["lr"] < pick.settings["lr"] for trial in neighbours)
    is_tuned = pick is probe or (has_higher_lr and has_lower_lr)
    brief_keys = _PROBE_KEYS if pick is probe else (*_FINE_TUNE_KEYS, *asked.question.value_lists)
    return Pick(
        settings=settings,
        brief={key: settings[key] for key in brief_keys if key in settings},
        tuned=is_tuned,
        why_not_tuned="" if is_tuned else "it was not fine-tuned with a rate on each side of its best",
        remaining_gain=0.0 if is_tuned else known(abs(pick.score - probe.score)),
        validation=known(sign * pick.score),
        recipe_validation=known(sign * probe.score),
        neighbours=[
            {"key": "lr", "value": t.settings["lr"], "validation": known(sign * t.score), "run_id": t.run_id}
            for t in neighbours
        ],
    )


def _standing(family: str, runs: list[Run], score: Estimate, asked: Pretrained) -> Standing:
    sign = asked.score.sign
    low, high = sorted(sign * end for end in score.interval())
    value = sign * float(score.value)
    return Standing(
        family=family,
        value=value,
        low=max(0.0, float(low)),
        high=float(high) if asked.score.name == "loss" else min(1.0, float(high)),
        basis="measured",
        model=runs[0].config.model,
        model_value=value,
        model_cost=runs[0].forward_flops,
        lr=None if runs[0].is_probe else runs[0].config.lr,
        seeds=len(runs),
        run_ids=[run.id for run in runs],
    )


def _cautions(asked: Pretrained, scored: HeldOutScores, leader: Standing, picks: dict[str, Pick]) -> Iterator[Caution]:
    answers = scored.answers[leader.family][0]
    classes = asked.runs.source.classes
    missed_labels = np.setdiff1d(answers.labels, answers.labels[answers.labels == answers.predicted])
    images_by_class = {classes[label]: int((answers.labels == label).sum()) for label in missed_labels}
    yield from never_recognised(images_by_class, leader.family)
    result = read_result(asked.run_folder(leader.run_ids[0])) or {}
    yield from (Caution("overlap", {"text": text}) for text in overlap_warnings(result["metrics"]))
    for family, pick in picks.items():
        if not pick.tuned:
            yield Caution("untuned", {"reason": pick.why_not_tuned}, family)


def _comparison(asked: Pretrained, goal: Place, runs: dict[str, list[Run]], picks: dict[str, Pick]) -> Comparison:
    """Rank the picks on the test images, or on all images if every pick is a cross-validated probe."""
    is_pooled = all(seeds[0].config.folds for seeds in runs.values())
    scored = HeldOutScores(asked, runs, ["train", "val", "test"] if is_pooled else ["test"])
    ranked = sorted(runs, key=lambda family: -scored.score(family).value)
    ranking = [_standing(family, runs[family], scored.score(family), asked) for family in ranked]
    tolerance = asked.tolerance * asked.score.units_per_point
    gains = {name: pick.remaining_gain or tolerance for name, pick in picks.items() if not pick.tuned}
    is_complete = len(runs) == len(picks)
    decision = Searched(look=1, remaining_gain=gains).decide(ranked, scored.lead, tolerance, is_complete)
    verdict = decision.verdict if scored.beats_guessing(ranked[0], asked.score.name) else NOTHING_LEARNT
    margin = None
    if len(ranked) > 1:
        lead = scored.lead(ranked[0], ranked[1])
        low, high = lead.interval()
        margin = Margin(float(lead.value), known(low), known(high))
    column = asked.score.column("test")
    return Comparison(
        metric=column.replace("test/", HELD_OUT, 1) if is_pooled else column,
        chosen_on=asked.score.column("val"),
        cost="inference_flops",
        budget=max(standing.model_cost for standing in ranking),
        level=LEVEL,
        scope={"data": asked.runs.source.name, "subset_size": goal.subset},
        ranking=ranking,
        verdict=verdict,
        winner=ranked[0] if verdict == WINNER else None,
        margin=margin,
        extrapolated=False,
        multipliers=[],
        crossovers=[],
        cautions=list(_cautions(asked, scored, ranking[0], picks)),
        ruled_out=decision.ruled_out,
        max_regret=decision.max_regret,
        tolerance=tolerance,
        unscored={family: "its runs diverged" for family in picks if family not in runs},
        in_points=asked.score.name != "loss",
        test_images=scored.sizes["test"],
        reading="The pretrained backbones that `scaling ask` compared.",
        cross_validated_images=sum(scored.sizes.values()) - scored.sizes["test"],
    )


def _lacks_fine_tuning(asked: Pretrained, goal: Place) -> bool:
    return not asked.fine_tunes_at(goal) and asked.question.fixed.get("freeze") != "body"


def _obstacle(asked: Pretrained, goal: Place, comparison: Comparison, picks: dict[str, Pick]) -> str:
    if comparison.verdict == NOTHING_LEARNT:
        return "Check the labels with `scaling data check`."
    if _lacks_fine_tuning(asked, goal):
        spend = as_typed(_SUGGESTED_SPEND_RATIO * asked.question.spend, asked.question.spend_unit)
        return f'The spend left too little to fine-tune. --spend "{spend}" may buy that, or a higher resolution.'
    if asked.fine_tunes_at(goal) and all(pick.is_probe for pick in picks.values()):
        return "No fine-tune clearly beat its probe on the validation images."
    return ""


def _stop_reason(asked: Pretrained, goal: Place, comparison: Comparison, picks: dict[str, Pick]) -> Stop:
    if comparison.verdict in DECIDED:
        return "decided"
    if _lacks_fine_tuning(asked, goal) or not all(pick.tuned for pick in picks.values()):
        return "spend"
    return "test set"


def _finding(asked: Pretrained, goal: Place) -> tuple[Finding, list[Trial]]:
    """Return the answer at a goal, and the trials that give it its test scores."""
    picks = {}
    runs = {}
    tested = []
    for family in asked.families_at(goal):
        pick = asked.pick(goal, family)
        if not finished_runs(asked, asked.seeds_of(pick)):
            pick = asked.probe_at(goal, family)
        seeds = asked.seeds_of(pick)
        tested += seeds
        picks[family] = _pick(asked, pick, seeds[-1])
        if finished := finished_runs(asked, seeds):
            runs[family] = finished
    if not runs:
        raise LaunchError(f"no backbone gave finite features. `scaling status {asked.out}` says more.")
    comparison = _comparison(asked, goal, runs, picks)
    finding = Finding(
        comparison=comparison,
        subset=goal.subset,
        picks=picks,
        model=str(asked.run_folder(comparison.ranking[0].run_ids[0])),
        stopped=_stop_reason(asked, goal, comparison, picks),
        obstacle=_obstacle(asked, goal, comparison, picks),
    )
    return finding, tested


def _delete_spare_weights(asked: Pretrained, findings: Sequence[Finding]) -> None:
    """Each fine-tune is a whole copy of its backbone, so only the first seed of each pick keeps its weights."""
    kept = {standing.run_ids[0] for finding in findings for standing in finding.comparison.ranking}
    for trial in asked.journal.trials:
        folder = asked.run_folder(trial.run_id)
        is_spare = trial.run_id not in kept and not trial.had and trial.seed != FIRST_FRESH_SEED
        if is_spare and not is_probe(trial) and (folder / LOGITS).exists() and read_result(folder):
            write_json(folder / CLEANED, {"deleted": WEIGHTS})
            (folder / WEIGHTS).unlink(missing_ok=True)


def conclude(asked: Pretrained, trained_now: int) -> Answer:
    findings = []
    tested = []
    for goal in asked.goals:
        finding, trials = _finding(asked, goal)
        findings.append(finding)
        tested += trials
    _delete_spare_weights(asked, findings)
    unavailable = [caution for lineup in asked.lineups for caution in lineup.cautions]
    asked.cautions += [caution for caution in unavailable if caution not in asked.cautions]
    answer = record_answer(asked, findings, tested, trained_now, "a linear probe of each backbone")
    write_pretrained_page(answer, asked.table(tested), asked.table(asked.scored_trials), asked.out / "report")
    return answer
