"""From a search's runs in a study to its verdicts, its sentences and its files."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from scaling.errors import LaunchError, listed
from scaling.families import family_name
from scaling.laws.compare import compare_families
from scaling.laws.comparison import Comparison
from scaling.laws.decision import Searched
from scaling.search import advice
from scaling.search.affordable import targets_of
from scaling.search.answer import Answer, Finding
from scaling.search.confirm import Look, picks_of
from scaling.search.engine import looks_at
from scaling.search.explore import Explorer
from scaling.search.question import FIRST_FRESH_SEED, History, Question, Round, Trial
from scaling.search.spending import spending
from scaling.search.sweep_text import sweep_text
from scaling.study.answers import ANSWER, ANSWER_SWEEP
from scaling.study.files import replacing, write_json
from scaling.study.ledger import damage_notes, read_ledger
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.units import format_bytes, format_count, format_duration, format_flops
from scaling.tables.columns import COSTS, with_unit
from scaling.tables.study_input import study_results
from scaling.tables.table import Table
from scaling.workflows.inquiry import Inquiry

_MOSTLY_LOADING, _MUCH_DISK_BYTES = 0.6, 1e9
_MOST_PLACES = 3


class Answering:
    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry, self.asked = inquiry, inquiry.asked

    def _run(self, trial: Trial) -> Run:
        return self.inquiry.run(self.inquiry.entry(trial))

    def _budget(self, amount: float) -> str:
        return with_unit(amount, COSTS[self.asked.budget_unit])

    def _table(self, trials: Sequence[Trial]) -> Table:
        table = study_results(self.inquiry.out, [self._run(trial) for trial in trials])
        if table.rows.empty:
            raise LaunchError(
                f"none of the chosen settings trained to its end. `scaling status {self.inquiry.out}` says why."
            )
        # A pretrained model may be set against others from scratch, if the user asks for both.
        return table.with_rows(table.rows.drop(columns="stage").assign(sweep=SEARCH_LABEL))

    def judge(self, trials: Sequence[Trial], budget: float, searched: Searched | None) -> Comparison:
        options = {"tolerance": self.asked.tolerance, "searched": searched}
        return compare_families(self._table(trials), "test/accuracy", budget, self.asked.budget_unit, **options)  # type: ignore[arg-type]

    def notes(self) -> list[str]:
        inquiry, notes = self.inquiry, []
        if not self.asked.budgets:
            notes.append(
                f"The budget of {self._budget(inquiry.budgets[0])} for a model was chosen from the first spend. "
                "--budget sets another."
            )
        if inquiry.other_runs:
            notes.append(f"{inquiry.other_runs} runs that the study had already count as evidence, and cost nothing.")
        if trained := dict.fromkeys(
            run.config.model for run in map(inquiry.shapes.run, inquiry.shapes.listed()) if run.start
        ):
            notes.append(f"The cost of pre-training {listed(trained, 'and')} is not counted.")
        if self.asked.max_latency:
            notes.append(
                f"Only models that take at most {1000 * self.asked.max_latency:g} ms for an image here are tried."
            )
        return notes

    def progress(self, question: Question, history: History, chosen: Round) -> str:
        """Say how things stand before a round."""
        purpose = "to search" if chosen.kind == "search" else "with fresh seeds"
        what = f"Round {len(history.rounds) + 1}: {len(chosen.trials)} run{'s' * (len(chosen.trials) > 1)} {purpose}."
        spent, seconds = history.spent(), self.inquiry.journal.seconds
        if not spent:
            return what
        write = (lambda flops: f"{format_flops(flops)} FLOPs") if self.asked.spend_unit == "flops" else format_duration
        left = format_duration(max(0, self.asked.spend - spent) * seconds / spent)
        scores = dict.fromkeys(question.families, 0.0)
        for trial, result in history.results.items():
            scores[trial.family] = max(scores[trial.family], result.accuracy or 0)
        ranked = sorted(filter(scores.get, scores), key=lambda family: -scores[family])
        standing = ", ".join(f"{family_name(family)} {scores[family]:.1%}" for family in ranked)
        costs = f"Spent {write(spent)} of {write(self.asked.spend)}; up to about {left} left."
        return f"{what} {costs}" + f" Best on validation data: {standing}." * bool(ranked)

    def _with_crossings(self, look: Look, looks: Sequence[Look]) -> Comparison:
        """Add what the other budgets and subsets say."""
        found = look.comparison
        for axis, same in (("subset_size", "budget"), (COSTS[self.asked.budget_unit], "subset")):
            kin = [other for other in looks if getattr(other.goal, same) == getattr(look.goal, same)]
            if len(kin) > 1 and not found.unscored:
                whole = self.judge(
                    list(dict.fromkeys(t for other in kin for t in other.trials)), look.goal.budget, None
                )
                crossovers = [own for own in found.crossovers if own.axis != axis] + [
                    c for c in whole.crossovers if c.axis == axis
                ]
                found = replace(
                    found,
                    crossovers=crossovers,
                    multipliers=whole.multipliers if same == "subset" else found.multipliers,
                )
        return found

    def _finding(self, look: Look, looks: Sequence[Look], explorer: Explorer, history: History) -> Finding:
        inquiry, picks, settings = self.inquiry, picks_of(history), {}
        for family in explorer.question.families:
            config = explorer.best(family, look.goal) if look.comparison.extrapolated else picks[family, look.goal]
            settings[family] = inquiry.settings(inquiry.entry(Trial(config, look.goal, FIRST_FRESH_SEED)))
            del settings[family]["seed"]
        leaders = (t for t in look.trials if self._run(t).id in look.comparison.ranking[0].run_ids)
        best = max(leaders, key=lambda trial: history.results[trial].accuracy or 0)
        return Finding(
            comparison=self._with_crossings(look, looks),
            subset=look.goal.subset,
            settings=settings,
            model=str(inquiry.study.run_dir(self._run(best))),
            stopped=look.stop,
            obstacle=advice.obstacle(look, explorer.question, history, self.asked.spend, self.asked.spend_unit),
        )

    def _warnings(self, looks: Sequence[Look], explorer: Explorer, history: History, tested: Table) -> list[str]:
        found = damage_notes(self.inquiry.out, read_ledger(self.inquiry.study)) + advice.thin(explorer)
        found += [warning for look in looks for warning in look.comparison.warnings]
        places = defaultdict(list)
        for look in looks:
            target = targets_of(explorer.question, look.goal, history.rounds[-1].reach)[-1]
            for warning in advice.edges(explorer, look, target, picks_of(history)):
                places[warning].append(f"{self._budget(look.goal.budget)} and {format_count(look.goal.subset)} images")
        for warning, at in places.items():
            where = listed(at, "and at") if len(at) <= _MOST_PLACES else f"{len(at)} of the answers, up to {at[-1]}"
            found.append(f"At {where}, " * (len(at) < len(looks)) + warning)
        if failed := sum(result.failed for result in history.results.values()):
            found.append(
                f"{failed} runs failed, and their models were left out. `scaling status {self.inquiry.out}` says why."
            )
        waiting = tested.rows["data_wait_share"].median()
        if self.asked.is_timed and self.inquiry.source.encoded and waiting > _MOSTLY_LOADING:
            found.append(f"Loading took {waiting:.0%} of the time. A copy from `scaling data pack` would train faster.")
        return list(dict.fromkeys(found))

    def _about_disk(self) -> list[str]:
        files = (
            path for pattern in ("runs/*/*.safetensors", "trunks/*/*.ckpt") for path in self.inquiry.out.glob(pattern)
        )
        size = sum(path.stat().st_size for path in files)
        return [f"Weights and checkpoints take {format_bytes(size)}: see `scaling clean`."] * (size > _MUCH_DISK_BYTES)

    def answer(self, trained_now: int) -> Answer:
        """Return the answer, having written its sweep, its record and its report."""
        from scaling.report.answer_page import write_answer_page

        inquiry, (question, history, flops) = self.inquiry, self.inquiry.state()
        looks = [look for look in looks_at(question, history, history.rounds[-1].reach, self.judge).values() if look]
        explorer, trials = Explorer(question, history), list(dict.fromkeys(t for look in looks for t in look.trials))
        quarter = looks[-1].goal._replace(budget=looks[-1].goal.budget / 4)
        is_alone, tested = len(inquiry.budgets) == 1 and not looks[-1].comparison.extrapolated, self._table(trials)
        findings, rounds = [self._finding(look, looks, explorer, history) for look in looks], history.rounds
        paid = [
            [trial for trial, entry in zip(each.trials, page.entries, strict=True) if not entry.had]
            for each, page in zip(rounds, inquiry.journal.pages, strict=True)
        ]
        answer = Answer(
            data=inquiry.source.name + " (synthetic)" * inquiry.source.synthetic,
            answers=findings,
            spent_flops=flops,
            spent_seconds=inquiry.journal.seconds,
            runs=len({inquiry.run(entry).id for page in inquiry.journal.pages for entry in page.entries}),
            trained_now=trained_now,
            report=str(inquiry.out / "report" / "index.html"),
            sweep=str(inquiry.out / ANSWER_SWEEP),
            notes=[*self.notes(), *self._about_disk()],
            warnings=self._warnings(looks, explorer, history, tested),
            forecasts=advice.at_less_compute(explorer, quarter, self._budget(quarter.budget)) if is_alone else [],
            varied=tuple(self.asked.variants),
            families=spending(paid, history, findings),
        )
        header = [
            "The runs behind the answer of `scaling ask`. `scaling run` trains them, and `scaling compare` ranks them."
        ]
        text = sweep_text(SEARCH_LABEL, header, [inquiry.settings(inquiry.entry(trial)) for trial in trials])
        # The study's copies are of the latest question, and each question keeps its own.
        record = answer.to_dict() | {"answered_at": time.time()}
        for folder in (inquiry.folder, inquiry.out):
            write_json(folder / ANSWER, record)
            with replacing(folder / ANSWER_SWEEP) as partial:
                partial.write_text(text, encoding="utf-8")
        searched = [trial for each in history.rounds for trial in each.trials]
        write_answer_page(answer, tested, self._table(searched), inquiry.out / "report")
        return answer
