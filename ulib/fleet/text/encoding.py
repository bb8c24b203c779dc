"""From a `Text` to the tokens that a model reads, laid out as in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from jinja2 import TemplateError
from torch.nn.utils.rnn import pad_sequence

from ulib.data.dataset import PADDING, Dataset
from ulib.data.texts import Chat, Text
from ulib.errors import UlibError

_PLAIN = "Question: {question}\nAnswer: "
_DATE = "10 Apr 2025"  # some chat templates would print today's; this is OpenUnlearning's
_MARK = "\ue000"  # stands for the answer while a chat is laid out


class Tokens(NamedTuple):
    """A text's tokens. Those from position `first` on are scored."""

    ids: list[int]
    first: int

    @property
    def scored(self) -> int:
        return len(self.ids) - self.first


NOTHING = Tokens([0], 1)  # of a text that has no token to predict


@dataclass(frozen=True)
class Encoder:
    """Lays a chat out by `template`, else by the tokenizer's chat template, else as question and answer."""

    tokenizer: Any
    template: str | None = None
    system: str | None = None

    def __post_init__(self) -> None:
        if self.template is not None and "{question}" not in self.template:
            raise UlibError(
                f"template is all that comes before the answer, with {{question}} in it, like {_PLAIN!r}."
            )

    @cached_property
    def start(self) -> list[int]:
        """The start token, if the tokenizer puts one in front of a text."""
        first = self._ids("a")[:1]
        return list(takewhile(lambda token: token not in first, self.tokenizer.encode("a")))

    def __call__(self, text: Text) -> Tokens:
        if not text.answer.strip():
            return NOTHING
        ids, first = self._answer_after(self.prompt(text), text.answer)
        if ids[: len(self.start)] != self.start:  # a template may spell the start token out
            ids = self.start + ids
            first = len(self.start) + first
        first = max(first, len(self.start), 1)
        return Tokens(ids, first) if first < len(ids) else NOTHING

    def with_ending(self, text: Text) -> Tokens:
        """The text's tokens, then those that close a chat's turn, and an end token. TOFU scores them all."""
        ids, first = self(text)
        ids = ids + self._ids(self._around(text)[1])
        end = self.tokenizer.eos_token_id
        return Tokens(ids if end in (None, ids[-1]) else [*ids, end], first)

    def prompt(self, text: Text) -> str:
        return self._around(text)[0]

    def _around(self, text: Text) -> tuple[str, str]:
        """All that comes before the answer, and all that comes after it."""
        if not text.chat:
            return text.prompt, ""
        chat = text.chat
        if self.system and chat[0][0] != "system":
            chat = (("system", self.system), *chat)
        if self.template is None and self.tokenizer.chat_template:
            return self._by_chat_template(chat)
        system = "".join(f"{said}\n" for speaker, said in chat if speaker == "system")
        question = "\n".join(said for speaker, said in chat if speaker != "system")
        return system + (self.template or _PLAIN).replace("{question}", question), ""

    def _by_chat_template(self, chat: Chat) -> tuple[str, str]:
        turns = [{"role": speaker, "content": said} for speaker, said in (*chat, ("assistant", _MARK))]
        try:
            whole = self.tokenizer.apply_chat_template(turns, tokenize=False, date_string=_DATE)
            before, after = whole.rsplit(_MARK, 1)
        except (TemplateError, TypeError, ValueError) as error:
            speakers = ", ".join(turn["role"] for turn in turns)
            raise UlibError(
                f"The tokenizer's chat template cannot lay out the turns {speakers} ({error}). If training "
                "had no system prompt, give an empty `system`. Or give training's layout as `template`."
            ) from error
        return before, after

    def _answer_after(self, prompt: str, answer: str) -> tuple[list[int], int]:
        """The tokens of both, and where the answer's start. A prompt's last space often joins the answer."""
        if self.tokenizer.is_fast:
            found = self.tokenizer(
                prompt + answer, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            return found["input_ids"], sum(end <= len(prompt) for _, end in found["offset_mapping"])
        # A tokenizer that is written in Python does not say which characters a token stands for.
        ids = self._ids(prompt + answer)
        alone = self._ids(prompt)
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(ids, alone, strict=False))
        return ids, len(list(shared))

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def windows(text: Tokens, size: int, start: Sequence[int] = ()) -> Iterator[Tokens]:
    """Pieces of at most `size` tokens that together score each token once.

    Every piece begins with the `start` token, as `text` does. Later ones repeat a quarter window as context.
    """
    ids = text.ids[len(start) :]
    first = text.first - len(start)
    room = size - len(start)
    begin = 0
    if first >= room:  # a long prompt keeps as much of its end as fits
        begin = first - max(room // 4, room - text.scored)
    while first < len(ids):
        yield Tokens([*start, *ids[begin : begin + room]], len(start) + first - begin)
        first = begin + room
        begin = first - room // 4


def token_dataset(texts: Sequence[Tokens]) -> Dataset:
    """A row for each text. A label is the next token, or `PADDING` where that is not scored."""
    # The last token is an input too, so that texts that only end differently are distinct.
    x = [torch.tensor(text.ids) for text in texts]
    y = [torch.tensor([PADDING] * (first - 1) + ids[first:] + [PADDING]) for ids, first in texts]
    return Dataset("texts", pad_sequence(x, True), pad_sequence(y, True, PADDING), padded=True)
