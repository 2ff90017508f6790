"""From the probes and fine-tunes of pretrained backbones to an answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from scaling.asking.answer import Answer, Finding, Pick
from scaling.asking.held_out_scores import HeldOutScores, finished_runs
from scaling.asking.page import write_pretrained_page
from scaling.asking.pretrained import Pretrained
from scaling.asking.question import as_typed
from scaling.asking.recording import record_answer
from scaling.errors import LaunchError
from scaling.stats.caution import Caution
from scaling.stats.cautions import never_recognised
from scaling.stats.comparison import Comparison, Margin, Standing
from scaling.stats.decision import ALONE, NOTHING_LEARNT, WINNER, WITHIN_TOLERANCE, Searched
from scaling.stats.estimate import LEVEL, Estimate, known
from scaling.stats.held_out import HELD_OUT
from scaling.study.damage import CLEANED, LOGITS, WEIGHTS, read_result
from scaling.study.files import write_json
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial
from scaling.study.overlap import overlap_warnings
from scaling.study.run import Run

_SHOWN_KEYS = ("model", "image_size", "budget", "lr")


def _pick(asked: Pretrained, pick: Trial, tested: Trial) -> Pick:
    probe, *others = asked.trials_at(pick.place, pick.family)
    sign = asked.score.sign
    settings = asked.runs.keys(tested)
    del settings["seed"]
    rivals = [
        t for t in others if not t.is_fresh and t.settings | {"lr": 0} == pick.settings | {"lr": 0} and t is not pick
    ]
    sides = {trial.settings["lr"] > pick.settings["lr"] for trial in rivals}
    is_tuned = pick is probe or len(sides) == 2
    shown = _SHOWN_KEYS[:2] if pick is probe else (*_SHOWN_KEYS, *asked.question.listed)
    return Pick(
        settings=settings,
        brief={key: settings[key] for key in shown if key in settings},
        tuned=is_tuned,
        why_not_tuned="" if is_tuned else "it was not fine-tuned with a rate on each side of its best",
        remaining_gain=0.0 if is_tuned else known(abs(pick.score - probe.score)),
        validation=known(sign * pick.score),
        recipe_validation=known(sign * probe.score),
        neighbours=[
            {"key": "lr", "value": t.settings["lr"], "validation": known(sign * t.score), "run_id": t.run_id}
            for t in rivals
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
    missed = np.setdiff1d(answers.labels, answers.labels[answers.labels == answers.predicted])
    yield from never_recognised({classes[at]: int((answers.labels == at).sum()) for at in missed}, leader.family)
    result = read_result(asked.out / "runs" / leader.run_ids[0]) or {}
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
    tolerance = asked.tolerance * asked.score.units_a_point
    gains = {name: pick.remaining_gain or tolerance for name, pick in picks.items() if not pick.tuned}
    decision = Searched(1, remaining_gain=gains).decide(ranked, scored.lead, tolerance, len(runs) == len(picks))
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


def _finding(asked: Pretrained, goal: Place) -> tuple[Finding, list[Trial]]:
    picks = {}
    runs = {}
    tested = []
    for family in dict.fromkeys(trial.family for trial in asked.trials_at(goal)):
        pick = asked.pick(goal, family)
        if not finished_runs(asked, asked.tested(pick)):
            pick = asked.trials_at(goal, family)[0]
        seeds = asked.tested(pick)
        tested += seeds
        picks[family] = _pick(asked, pick, tested[-1])
        if finished := finished_runs(asked, seeds):
            runs[family] = finished
    if not runs:
        raise LaunchError(f"no backbone gave finite features. `scaling status {asked.out}` says more.")
    comparison = _comparison(asked, goal, runs, picks)
    more = f'--spend "{as_typed(4 * asked.question.spend, asked.question.spend_unit)}"'
    was_fine_tuned = any(not trial.is_fresh for trial in asked.trials_at(goal))
    lacks_fine_tuning = not was_fine_tuned and asked.question.fixed.get("freeze") != "body"
    obstacle = ""
    if comparison.verdict == NOTHING_LEARNT:
        obstacle = "Check the labels with `scaling data check`."
    elif lacks_fine_tuning:
        obstacle = f"The spend left too little to fine-tune. {more} may buy that, or a higher resolution."
    elif was_fine_tuned and all(pick.is_probe for pick in picks.values()):
        obstacle = "No fine-tune clearly beat its probe on the validation images."
    if comparison.verdict in (WINNER, WITHIN_TOLERANCE, ALONE):
        stopped = "decided"
    elif all(pick.tuned for pick in picks.values()) and not lacks_fine_tuning:
        stopped = "test set"
    else:
        stopped = "spend"
    model = asked.out / "runs" / comparison.ranking[0].run_ids[0]
    return Finding(comparison, goal.subset, picks, str(model), stopped, obstacle), tested


def _delete_spare_weights(asked: Pretrained, findings: Sequence[Finding]) -> None:
    """Each fine-tune is a whole copy of its backbone, so only the first seed of each pick keeps its weights."""
    kept = {standing.run_ids[0] for finding in findings for standing in finding.comparison.ranking}
    for trial in asked.journal.trials:
        folder = asked.out / "runs" / trial.run_id
        is_spare = trial.run_id not in kept and not trial.had and trial.seed != FIRST_FRESH_SEED
        if is_spare and "objective" not in trial.settings and (folder / LOGITS).exists() and read_result(folder):
            write_json(folder / CLEANED, {"deleted": WEIGHTS})
            (folder / WEIGHTS).unlink(missing_ok=True)


def conclude(asked: Pretrained, trained_now: int) -> Answer:
    findings, tested = zip(*(_finding(asked, goal) for goal in asked.goals), strict=True)
    _delete_spare_weights(asked, findings)
    asked.cautions += [each for lineup in asked.lineups for each in lineup.cautions if each not in asked.cautions]
    trials = [trial for of_goal in tested for trial in of_goal]
    answer = record_answer(asked, list(findings), trials, trained_now, "a linear probe of each backbone")
    tried = [trial for each in asked.journal.rounds if each.kind != "timing" for trial in each.trials]
    write_pretrained_page(answer, asked.table(trials), asked.table(tried), asked.out / "report")
    return answer
