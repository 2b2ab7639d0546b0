"""A model's tokenizer and chat template. The template is data, and runs in Jinja's sandbox."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
import tokenizers

from onchip._checkpoint.entries import CheckpointError, read_json
from onchip._checkpoint.locate import locate_files

_TOKENIZER, _CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_SPECIAL = "special_tokens_map.json"


class Chat:
    def __init__(self, source: str, revision: str | None) -> None:
        self._folder = locate_files(source, revision, [_TOKENIZER, _CONFIG, _TEMPLATE, _SPECIAL])
        file = self._folder / _TOKENIZER
        if not file.exists():
            raise CheckpointError(
                f"{source} has no {_TOKENIZER}; name a folder or a hub model that has, with "
                "--tokenizer"
            )
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # the library raises no narrower kind
            raise CheckpointError(f"{file}: {error}") from error
        # A prompt that is too long must be refused, not cut.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        older, config = (
            read_json(file) if file.exists() else {}
            for file in (self._folder / _SPECIAL, self._folder / _CONFIG)
        )
        self.template = _template(self._folder / _TEMPLATE, config)
        self._special = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in (*older.items(), *config.items())
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def stop_tokens(self) -> list[int]:
        token = self._tokenizer.token_to_id(str(self._special.get("eos_token") or ""))
        return [] if token is None else [token]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def encode_turn(self, prompt: str, system: str | None) -> list[int]:
        """A user's message, up to the start of the reply. The template adds the special tokens."""
        messages = [{"role": "system", "content": system}] if system is not None else []
        messages.append({"role": "user", "content": prompt})
        try:
            text = (
                _environment()
                .from_string(self.template or "")
                .render(
                    self._special,
                    messages=messages,
                    tools=None,
                    documents=None,
                    add_generation_prompt=True,
                )
            )
        except Exception as error:  # a template can raise anything
            raise CheckpointError(
                f"{self._folder}: its chat template failed: {error}; --raw leaves it out"
            ) from error
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def pieces(self, ids: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """The text that `ids` add to `before`, as soon as its characters are whole."""
        # The library's DecodeStream raises on bytes that are no UTF-8, and drops them at the end.
        held: list[int] = []
        for token in ids:
            held.append(token)
            text = self._added(before, held)
            if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                before, held = held, []
        yield self._added(before, held)

    def _added(self, before: Sequence[int], ids: list[int]) -> str:
        """Some tokenizers drop the space that starts a text, so `ids` are not decoded alone."""
        old, new, alone = map(self._tokenizer.decode, (before, [*before, *ids], ids))
        return str(new[len(old) :] if new.startswith(old) else alone)


def _template(file: Path, config: dict[str, Any]) -> str | None:
    template = file.read_text("utf-8") if file.exists() else config.get("chat_template")
    if isinstance(template, list):
        named = (each for each in template if isinstance(each, dict))
        template = {each.get("name"): each.get("template") for each in named}.get("default")
    return template if isinstance(template, str) else None


class _Generation(jinja2.ext.Extension):
    """{% generation %} marks the replies for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    """With the settings and helpers that templates written for transformers expect."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals.update(
        raise_exception=refuse, strftime_now=lambda form: datetime.datetime.now().strftime(form)
    )
    return environment
