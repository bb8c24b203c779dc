"""Language models that were trained elsewhere, and are only read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.texts import Text, read_texts
from ulib.fleet.models.checkpoint import Encoder, causal_model, check_causal, tokenizer_of, window_of
from ulib.fleet.models.recall import text_scores, verbatim
from ulib.fleet.store import Arrays
from ulib.fleet.weights import modes_kept
from ulib.tasks.task import Task

_WINDOW = 2048


class CheckpointTask(Task):
    """Each model reads the texts with its own tokenizer, and is in memory only while it does."""

    signal, texts = "log_prob", tuple[Text, ...]()

    def _join(self, parts: Any) -> Any:
        return super()._join({name: read_texts(part, name) for name, part in parts.items()})

    def hold(self, data: Any) -> tuple[Any, Any]:
        self.texts += tuple(data)
        return pd.DataFrame({"text": list(map(str, data))}), np.zeros(len(data))

    def encoder(self, model: Any) -> Encoder:
        options = self.options
        return Encoder(tokenizer_of(model, options.tokenizer), options.template, options.system)

    def reading(
        self, model: Any, rows: np.ndarray, device: str, completed: np.ndarray | None = None
    ) -> Arrays:
        """Given `completed`, the positions to complete, it adds verbatim completion and truth ratios."""
        texts, encode, size = [self.texts[row] for row in rows], self.encoder(model), self.options.batch_size
        with _opened(model, device) as opened:
            window = window_of(opened, self.options.window or _WINDOW)
            found = text_scores(opened, encode, texts, window, size)
            if completed is None:
                return found
            found["verbatim"], found["truth_ratio"] = np.full((2, len(rows)), np.nan)
            if hasattr(opened, "generate"):
                chosen = [texts[at] for at in completed]
                found["verbatim"][completed] = verbatim(opened, encode, chosen, window, size)
            asked = {at: (text.paraphrase, *text.wrong) for at, text in enumerate(texts) if text.wrong}
            if others := [texts[at]._replace(answer=answer) for at in asked for answer in asked[at]]:
                signals = iter(text_scores(opened, encode, others, window, size)["signal"])
                for at, answers in asked.items():
                    right, *wrong = (next(signals) for _ in answers)
                    found["truth_ratio"][at] = np.exp(np.mean(wrong) - right)
        if long := int((found["windows"] > 1).sum()):
            self.notes.append(
                f"{long:,} texts are longer than {window:,} tokens, and were read in overlapping windows of "
                "that size. Each token is scored once, and each text counts once."
            )
        if any(text.chat for text in texts):
            prompt = encode.prompt(Text("", chat=(("user", "QUESTION"),)))
            self.notes.append(
                f"Only answers are scored, after the prompt {prompt!r}. If training used another, give it as "
                "`template`."
            )
        return {name: values for name, values in found.items() if not np.isnan(values).all()}


@contextmanager
def _opened(source: Any, device: str) -> Iterator[Any]:
    """A loaded model is too large to copy, so it stays on its device and gets its modes back."""
    model = causal_model(source)
    with modes_kept(model):
        if model is not source:
            model.to(device)
        check_causal(model.eval(), getattr(model, "name_or_path", "") or "The model")
        yield model
