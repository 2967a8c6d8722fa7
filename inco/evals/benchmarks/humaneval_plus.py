"""HumanEval+: the model completes a function from its signature and docstring."""

from inco.evals.coding import Coding
from inco.evals.protocol import Decoding, item
from inco.work import Row

PROBLEMS, INSTRUCTIONS = "evalplus/HumanEvalPlus.jsonl", "evalplus/humanevalpack.jsonl"
STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint", "\n```")


class HumanEvalPlus(Coding):
    name, size = "humaneval_plus", 164
    decoding = Decoding(max_new_tokens=512, temp=0.8, top_p=0.95, samples=20, stops=STOPS)
    item_files = PROBLEMS, INSTRUCTIONS
    export_name = "samples.jsonl"

    def items(self) -> list[Row]:
        instructions = self._instructions()
        return [
            item(
                task,
                instructions.get(task, f"Complete the following python function.\n\n\n{stub}"),
                prefill=f"Here is the function:\n\n```python\n{stub}",
                question=stub,
            )
            for task, stub in ((task, row["prompt"]) for task, row in self.problems.items())
        ]

    def program(self, record: Row) -> str:
        return record["question"] + record["response"]

    def _instructions(self) -> dict[str, str]:
        """HumanEvalPack's. Without them the request shows the stub, as open-instruct's does."""
        if not self.sources.available(INSTRUCTIONS):
            self.sources.stand_ins.add(INSTRUCTIONS)
            return {}
        return {
            line["task_id"].replace("Python", "HumanEval"): line["instruction"]
            for line in self.sources.table(INSTRUCTIONS)
        }
