"""The verdicts that `scaling ask` stored in a study. They allow for tuning, which a table of runs does not show."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from scaling.stats.cautions import from_notes
from scaling.stats.comparison import Comparison
from scaling.study.answers import read_answer
from scaling.study.run import SEARCH_LABEL
from scaling.tables.table import Table


def is_searched(table: Table) -> bool:
    """Tell whether `ask` chose every run of a table that has a test score."""
    if "sweep" not in table or "test/accuracy" not in table:
        return False
    return bool((table.rows["sweep"][table.rows["test/accuracy"].notna()] == SEARCH_LABEL).all())


def verdicts_of_ask(table: Table) -> list[Comparison]:
    """Return the latest answer's verdicts whose runs are all in the table. The largest budget and subset come last."""
    if len(table.studies) != 1 or not is_searched(table):
        return []
    answer = read_answer(Path(table.studies[0]))
    if not answer:
        return []
    verdicts = []
    for finding in answer.answers:
        run_ids = {run_id for standing in finding.ranking for run_id in standing.run_ids}
        if not run_ids <= set(table.rows["run_id"]):
            continue
        stored = finding.model_dump()
        # Older answers have only the words of their warnings.
        if "cautions" not in stored:
            stored["cautions"] = from_notes(map(str, stored.get("warnings", ())))
        try:
            verdicts.append(TypeAdapter(Comparison).validate_python(stored))
        except ValidationError:
            return []
    return verdicts
