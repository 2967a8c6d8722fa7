"""MBPP+: the model writes a function from one sentence and its signature."""

import re
from collections.abc import Sequence
from dataclasses import replace

from inco.evals.coding import Coding
from inco.evals.protocol import Decoding, item
from inco.evals.scores import Score, percent
from inco.work import Row

SKIPPED_BY_OPEN_INSTRUCT = 100


class MBPPPlus(Coding):
    name, size = "mbpp_plus", 378
    decoding = Decoding(max_new_tokens=512, temp=0.8, samples=20, stops=("```",))
    item_files = ("evalplus/MbppPlus.jsonl",)
    export_name = "samples.jsonl"

    def items(self) -> list[Row]:
        items = []
        for task, problem in self.problems.items():
            text = problem["prompt"].strip().strip('"').partition("\nassert")[0].strip()
            pattern = rf"def\s+{problem['entry_point']}\s*\(.*?\)"
            signature = re.findall(pattern, problem["canonical_solution"])[-1]
            request = f"Complete the following python function.\n\n\n{text}\n{signature}"
            prefill = "Here is the completed function:\n\n\n```python\n"
            items.append(item(task, request, prefill=prefill, question=text))
        return items

    def program(self, record: Row) -> str:
        return record["response"]

    def with_inputs(self, problem: Row) -> Row:
        """JSON has no tuples, sets or complex numbers."""
        from evalplus.data.mbpp import mbpp_deserialize_inputs

        return problem | {
            tests: mbpp_deserialize_inputs(problem["task_id"], problem[tests])
            for tests in ("base_input", "plus_input")
        }

    def score(self, records: Sequence[Row]) -> Score:
        score, later = super().score(records), list(self.problems)[SKIPPED_BY_OPEN_INSTRUCT:]
        theirs = percent(score.values[task] for task in later if task in score.values)
        return replace(score, beside={**score.beside, "open_instruct": theirs})
