"""A trainable whose stages are commands, in any language."""

import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol, cast

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt

from tcup.errors import InputError
from tcup.files import atomic_write, cache_folder, file_lock, read_json, short_hash
from tcup.protocol.process import Command
from tcup.protocol.settings import Settings
from tcup.protocol.stage import Context, Direction, Stage
from tcup.protocol.trainable import Data, Evaluation, Split, Trainable

PLACEHOLDER = re.compile(r"\{(out|parent|checkpoint|data|seed|split)\}")
_ONE_FILE = ".one-file"
"""In a prepared folder that stands for a single file. It holds that file's name."""


def _words(given: Any) -> Any:
    """YAML reads a bare `{out}` as a mapping, and `3` as a number."""
    if not isinstance(given, list):
        raise ValueError(
            'should be a list of words, like [python, train.py, "--out={out}"]; no shell is used'
        )
    return [
        f"{{{next(iter(each))}}}" if isinstance(each, dict) and list(each.values()) == [None] else _text(each)
        for each in given
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


Words = Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]


class StageCommand(Settings):
    command: Words
    select: str = Field(min_length=1)
    steps: PositiveInt | str | None = None
    """The last step that it will report, or the setting that gives it."""


class Commands(Settings):
    """What a spec has under `trainable`."""

    stages: dict[str, StageCommand] = Field(min_length=1)
    evaluate: Words | None = None


class Flags(Settings):
    """Whatever the stage's section has."""

    model_config = ConfigDict(extra="allow")


def flags(values: Mapping[str, Any], prefix: str = "--") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flags(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}={_text(value)}"


def numbers(line: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in line.items() if type(value) in (int, float)}


class CommandRunner(Protocol):
    """What the context of a script's stage can do too."""

    def run_command(
        self, script: "Script", words: Sequence[str], flags: Sequence[str], parent: Path | None
    ) -> None: ...


class Script(Trainable):
    name = "script"

    def __init__(self, commands: Commands, folders: Sequence[str] | None, direction: Direction) -> None:
        """`folders` hold the files that the commands name, and the last is where they run.

        Without any, the commands come from a stored file that the user has not vouched for, and never run.
        `direction` is that of the last stage's `select`.
        """
        self.commands, self.folders = commands, folders
        self.stages = [
            Stage(
                name,
                Flags,
                functools.partial(self._run, each.command),
                each.select,
                steps=None if each.steps is None else functools.partial(_steps, name, each.steps),
            )
            for name, each in commands.stages.items()
        ]
        self.objectives = {self.stages[-1].select: direction}

    def _run(self, words: Sequence[str], settings: Flags, parent: Path | None, context: Context) -> None:
        cast(CommandRunner, context).run_command(self, words, list(flags(settings.model_extra or {})), parent)

    def all_words(self) -> list[list[str]]:
        return [
            *(each.command for each in self.commands.stages.values()),
            *filter(None, [self.commands.evaluate]),
        ]

    @property
    def working_folder(self) -> str:
        """On another machine, a Ray job's own copy of the folder serves."""
        return self.folders[-1] if self.folders and os.path.isdir(self.folders[-1]) else os.getcwd()

    def _file(self, name: str) -> str | None:
        places = (os.path.join(folder, name) for folder in (*(self.folders or ()), self.working_folder))
        return next(filter(os.path.isfile, places), None)

    def _with_file(self, word: str) -> tuple[str, str | None]:
        """A word such as `train.py` or `--config=a.yaml`, as what stands before its file, and that file."""
        flag, equals, name = word.partition("=") if word.startswith("-") else ("", "", word)
        return flag + equals, self._file(name)

    def arguments(self, words: Sequence[str], **values: object) -> list[str]:
        """With the placeholders filled in, and whole paths for the files that they name."""
        if isinstance(data := values.get("data"), Path) and (data / _ONE_FILE).exists():
            values["data"] = data / (data / _ONE_FILE).read_text()
        return [
            before + file if file else PLACEHOLDER.sub(lambda found: str(values[found[1]]), word)
            for word, (before, file) in zip(words, map(self._with_file, words), strict=True)
        ]

    def digest(self) -> str:
        """A hash of the files that the commands name. Python's `-m a.b` names a/b.py."""
        files: list[str | None] = []
        for words in self.all_words() if self.folders else ():
            for before, word in zip(["", *words], words, strict=False):
                module = self._file(word.replace(".", "/") + ".py") if before == "-m" else None
                files.append(module or self._with_file(word)[1])
        return short_hash(json.dumps([_content(Path(file)) for file in files if file]))

    def prepare(self, source: Path | None, settings: Any) -> Data:
        if source is None and any("{data}" in word for words in self.all_words() for word in words):
            raise InputError("a command has {data}: pass --data PATH")
        if source and source.is_dir():
            files = [(str(file.relative_to(source)), _content(file)) for file in _data_files(source)]
            return Data(source, short_hash(json.dumps(files)), source.resolve().name)
        if source and not source.is_file():
            raise InputError(f"--data {source}: no such file or folder")
        fingerprint, name = (_content(source), source.name) if source else ("none", "the script's own data")
        folder = cache_folder() / "scripts" / short_hash(fingerprint + name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(folder):
            if not folder.exists():
                with atomic_write(folder) as draft:
                    draft.mkdir()
                    if source:
                        shutil.copyfile(source, draft / name)
                        (draft / _ONE_FILE).write_text(name)
        return Data(folder, fingerprint, name)

    def evaluate(
        self, checkpoint: Path, data: Path, split: Split, references: Path | None = None
    ) -> Evaluation:
        """A command without `{split}` scores the test split. Validation scores are then those reported."""
        words, made = self.commands.evaluate, read_json(checkpoint / "provenance.json")
        if references:
            raise InputError("--references: a script scores itself, and takes none")
        if not words or (split != "test" and not any("{split}" in word for word in words)):
            return Evaluation(made["validation"] if split == "validation" else {})
        self.trusted_folders()
        places = {
            "checkpoint": checkpoint.absolute(),
            "parent": checkpoint.absolute(),
            "data": data.absolute(),
        }
        arguments, found = self.arguments(words, **places, split=split, seed=made["seed"]), dict[str, float]()

        def note(line: dict[str, Any]) -> bool:
            found.update(numbers(line))
            return True

        log = cache_folder() / "scripts" / f"evaluate-{short_hash(str(arguments))}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        command = Command(arguments, log, str(log), self.working_folder)
        command.run(note)
        if not found:
            raise command.failed('evaluate printed no scores; it should print a line like {"accuracy": 0.9}')
        return Evaluation(found)

    def trusted_folders(self) -> Sequence[str]:
        if not self.folders:
            raise InputError(
                "this needs a command of a sweep that you have not run on this machine, and a stored command "
                "is never run. If you trust its spec, pass --trainable SPEC.yaml"
            )
        return self.folders

    def remember(self, sweep: str) -> None:
        """Note that this user has run these commands, so that the sweep's checkpoints may be scored."""
        with atomic_write(_note(sweep, self.commands)) as draft:
            draft.write_text(json.dumps(self.folders))


def remembered_folders(sweep: str | None, commands: Commands) -> list[str] | None:
    note = _note(sweep, commands)
    return list(read_json(note)) if note.is_file() else None


def _note(sweep: str | None, commands: Commands) -> Path:
    return cache_folder() / "scripts" / f"{short_hash(f'{sweep}{commands.model_dump_json()}', 32)}.json"


def _steps(stage: str, steps: int | str, settings: Flags) -> int:
    found = steps if isinstance(steps, int) else (settings.model_extra or {}).get(steps)
    if not isinstance(found, int):
        raise InputError(f"trainable.stages.{stage}.steps: {stage}.{steps} is not set to a whole number")
    return found


def _data_files(folder: Path) -> Iterator[Path]:
    """Without hidden files and sweeps."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__" or (path / "sweep.json").exists():
            continue
        yield from _data_files(path) if path.is_dir() else filter(Path.is_file, [path])


def _content(file: Path) -> str:
    found = file.stat()
    return _hashed(file.absolute(), found.st_size, found.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _hashed(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
