"""A user's causal language model, its tokenizer, and how a text is put to it."""

import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ulib.data.hub import from_pretrained, model_folder
from ulib.data.texts import Text
from ulib.errors import UlibError, check_whole

_PLAIN = "Question: {question}\nAnswer: "
_DATE = "10 Apr 2025"  # some chat templates would print today's; this is OpenUnlearning's
_MARK = "\ue000"  # stands for the answer while a chat is laid out


def causal_model(source: Any) -> Any:
    """The model in a folder or on the hub, on its base if it is a PEFT adapter; or the loaded one."""
    if isinstance(source, nn.Module):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UlibError(
            f"A language model is a folder, a hub name or a loaded model, not a {type(source).__name__}."
        )
    folder = model_folder(name := os.fspath(source))
    if (base := _base_of(name)) is None:
        model = from_pretrained("AutoModelForCausalLM", name)
    elif find_spec("peft") and (folder / "adapter_model.safetensors").is_file():
        from peft import PeftModel

        model = PeftModel.from_pretrained(
            from_pretrained("AutoModelForCausalLM", base), folder, is_trainable=True
        )
    else:
        raise UlibError(f"{name} is a PEFT adapter. Run `pip install peft`, and save it as safetensors.")
    # transformers keeps a hash() here, which differs in each process, and so would every stored model's key.
    getattr(model.generation_config, "__dict__", {}).pop("_original_object_hash", None)
    return model


def _base_of(name: str) -> str | None:
    adapter = model_folder(name) / "adapter_config.json"
    return str(json.loads(adapter.read_bytes()).get("base_model_name_or_path")) if adapter.is_file() else None


def tokenizer_of(source: Any, given: Any) -> Any:
    """The `given` tokenizer or its name; else the one that was saved with the model, or with its base."""
    if not (given is None or isinstance(given, str | os.PathLike)):
        return given
    own = (
        source if isinstance(source, str | os.PathLike) else getattr(causal_model(source), "name_or_path", "")
    )
    if name := os.fspath(given or own):
        for home in filter(None, (name, _base_of(name))):
            # Without such files transformers makes up an empty tokenizer.
            if any(re.match("tokenizer|vocab", file.name) for file in model_folder(home).iterdir()):
                return from_pretrained("AutoTokenizer", home)
    raise UlibError(
        f"{name or 'The model'} comes with no tokenizer. Give its folder or hub name as `tokenizer`."
    )


@torch.no_grad()
def check_causal(model: nn.Module, name: object) -> None:
    outputs = model(torch.tensor([[1, 2], [1, 3]], device=next(model.parameters()).device))
    first = getattr(outputs, "logits", outputs)
    if not isinstance(first, Tensor) or first.ndim != 3:
        raise UlibError(f"{name} gives no logits for each next token. Choose a causal language model.")
    one, other = first[:, -2].float().log_softmax(1)
    if not torch.allclose(one, other, atol=0.01, equal_nan=True):
        raise UlibError(f"{name} sees the tokens that it should predict. Choose a causal language model.")


@dataclass(frozen=True)
class Encoder:
    """Lays a text out by `template`, else by the tokenizer's chat template, else as question and answer."""

    tokenizer: Any
    template: str | None = None
    system: str | None = None

    def __post_init__(self) -> None:
        if self.template is not None and "{question}" not in self.template:
            raise UlibError(
                f"template is all that comes before the answer, with {{question}} in it, like {_PLAIN!r}."
            )

    def prompt(self, text: Text) -> str:
        if self._is_chat(text):
            turns = [("system", self.system)] * bool(self.system) + [*text.chat, ("assistant", _MARK)]
            chat = [{"role": role, "content": said} for role, said in turns]
            return self.tokenizer.apply_chat_template(chat, tokenize=False, date_string=_DATE).rpartition(
                _MARK
            )[0]
        if not text.chat:
            return text.prompt
        asked = (self.template or _PLAIN).replace("{question}", "\n".join(said for _, said in text.chat))
        return f"{self.system}\n{asked}" if self.system else asked

    def _is_chat(self, text: Text) -> bool:
        return bool(text.chat and not self.template and self.tokenizer.chat_template)

    def __call__(self, text: Text) -> tuple[list[int], int]:
        """The tokens up to the answer's end, and the position of the first one that is scored."""
        prompt = self.prompt(text)
        found = self.tokenizer(
            prompt + text.answer,
            add_special_tokens=not self._is_chat(text),
            return_offsets_mapping=True,
            verbose=False,
        )
        # By characters, since the prompt's last space often joins the answer's first token.
        scored = [at for at, (_, end) in enumerate(found["offset_mapping"]) if at and end > len(prompt)]
        if not scored:
            raise UlibError(
                f"The text {text.answer!r:.60} has no token to predict after its first. Leave it out."
            )
        return found["input_ids"][: scored[-1] + 1], scored[0]


def window_of(model: nn.Module, wanted: int) -> int:
    check_whole("window", wanted, 4)
    return min(wanted, getattr(getattr(model, "config", None), "max_position_embeddings", None) or wanted)
