"""IFEval: instructions that a program can check, by lm-eval's copy of the authors' checkers."""

import random
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from inco.errors import UserError
from inco.evals.matching import RESPONSE, with_responses
from inco.evals.protocol import Checked, Decoding, item
from inco.evals.scores import Score, percent
from inco.evals.tables import Line
from inco.work import Advance, Row

PROMPTS = "ifeval/input_data.jsonl"
SENTENCE_MODEL = "tokenizers/punkt_tab/english/"


class IFEval(Checked):
    name, size = "ifeval", 541
    decoding = Decoding(max_new_tokens=2048)
    item_files = (PROMPTS,)
    export_name = "responses.jsonl"

    def items(self) -> list[Row]:
        return [
            item(line["key"], line["prompt"], rules=dict(line))
            for line in self.sources.table(PROMPTS)
        ]

    def check(self) -> None:
        self._checker()

    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        checker, marked, state = self._checker(), [], random.getstate()
        for row in records:
            random.seed(row["id"])  # asked to count "#" or "!", a checker counts a random letter
            met = checker(row["rules"], [row["response"]])
            marked.append(row | {way: met[f"inst_level_{way}_acc"] for way in ("strict", "loose")})
            advance(len(marked) / len(records))
        random.setstate(state)
        return marked

    def score(self, records: Sequence[Row]) -> Score:
        return Score(
            metric="prompt-level loose accuracy",
            values={row["id"]: all(row["loose"]) for row in records},
            beside={
                "prompt_strict": percent(all(row["strict"]) for row in records),
                "instruction_strict": percent(met for row in records for met in row["strict"]),
                "instruction_loose": percent(met for row in records for met in row["loose"]),
            },
        )

    def read(self, lines: Sequence[Line]) -> list[Row]:
        return with_responses(lines, self.items(), RESPONSE)

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [{"prompt": row["question"], "response": row["response"]} for row in records]

    def _checker(self) -> Callable[[Row, list[str]], Row]:
        if not all(map(find_spec, ("lm_eval", "langdetect", "immutabledict", "nltk"))):
            raise UserError("ifeval needs lm-eval. Run `pip install -e '.[ifeval]'`.")
        import langdetect
        import nltk

        try:
            nltk.data.find(SENTENCE_MODEL)
        except LookupError as error:
            if self.sources.offline or not nltk.download("punkt_tab", quiet=True):
                raise UserError(
                    "ifeval needs NLTK's punkt_tab. Run `python -m nltk.downloader -d FOLDER "
                    "punkt_tab` on a machine with a network, and set NLTK_DATA to that folder."
                ) from error
        from lm_eval.tasks.ifeval.utils import process_results

        langdetect.DetectorFactory.seed = 0
        return process_results
