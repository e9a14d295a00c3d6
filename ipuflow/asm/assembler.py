"""From source text to an object: statements are taken in one pass, and fixups are settled at the end."""

import re
import warnings
from collections.abc import Mapping

from ipuflow.asm import expressions, headers
from ipuflow.asm.expressions import NAME, Address, Expression
from ipuflow.asm.includes import Finder, among
from ipuflow.asm.instructions import Instruction, check_bundle, parse_instruction
from ipuflow.asm.macros import LABEL, Expander, split_word
from ipuflow.asm.preprocessor import preprocess
from ipuflow.asm.sections import Fixup, SectionDraft
from ipuflow.asm.source import AsmError, AsmWarning, Line, SourceMistakeError
from ipuflow.asm.symbols import SymbolTable
from ipuflow.elf import relocations
from ipuflow.elf.objects import ObjectFile, Relocation, Section
from ipuflow.target.isa.forms import Mode
from ipuflow.target.isa.registers import CSR_NAMES

_DATA_SIZES = {".byte": 1, ".short": 2, ".half": 2, ".int": 4, ".long": 4, ".word": 4, ".quad": 8}
_MODIFIERS = {"relative@16@s2": "RELATIVE_16_S2", "abs18@s2": "18_S2", "abs19@s2": "19_S2"}
_DEFAULT_FLAGS = {".text": "ax", ".rodata": "a", ".data": "aw", ".bss": "aw"}


def assemble(
    source: str,
    name: str = "<source>",
    includes: Mapping[str, str] | Finder | None = None,
    defines: Mapping[str, str] | None = None,
) -> ObjectFile:
    """Assemble `source`. `includes` holds the text of each file that it may include, by path, or finds it."""
    finders = [includes if callable(includes) else among(includes or {}), among(headers.built_in())]
    assembler = _Assembler("worker")
    assembler.read(preprocess(source, name, finders, {**headers.PREDEFINED, **(defines or {})}))
    obj = assembler.finish(name)
    if "repeat" not in assembler.allowed:
        for draft in assembler.drafts:
            draft.check_placement()
    return obj


def encode(text: str, mode: Mode) -> list[int]:
    """The words of one instruction or bundle, with no check of where it may be placed."""
    if mode not in CSR_NAMES:
        raise AsmError(f'the mode is "worker" or "supervisor", not {mode!r}')
    assembler = _Assembler(mode)
    assembler.read(preprocess(text, "<instruction>", [], {}))
    section = assembler.finish("<instruction>").sections[0]
    if section.relocations:
        raise assembler.drafts[0].fixups[0].line.error("this names a symbol, which only a linker can fill in")
    return [int.from_bytes(section.data[at : at + 4], "little") for at in range(0, len(section.data), 4)]


class _Assembler:
    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        self.drafts = [SectionDraft(".text", "ax")]
        self.current = 0
        self.symbols = SymbolTable(lambda: Address(self.current, len(self.section.data)))
        self.bundle: tuple[Line, list[Instruction]] | None = None
        self.optimizing = False
        self.allowed: set[str] = set()  # the checks that directives have switched off

    @property
    def section(self) -> SectionDraft:
        return self.drafts[self.current]

    def read(self, lines: list[Line]) -> None:
        for line in Expander(self._constant, self.symbols.is_defined).expand(lines):
            try:
                self._statement(line)
            except SourceMistakeError as mistake:
                raise line.error(mistake.message, mistake.culprit) from None
        if self.bundle:
            raise self.bundle[0].error("this bundle is never closed")

    def _expression(self, text: str) -> Expression:
        csrs = CSR_NAMES[self.mode]

        def look_up(name: str) -> Expression:
            if name not in csrs and any(name in names for names in CSR_NAMES.values()):
                raise SourceMistakeError(f"a {self.mode} has no control register {name}", name)
            return csrs[name] if name in csrs else self.symbols.look_up(name)

        tree = expressions.parse(text, look_up)
        address = self.symbols.evaluate(tree)
        return address.offset if address and address.anchor is None else tree

    def _constant(self, text: str) -> int:
        if not isinstance(value := self._expression(text), int):
            raise SourceMistakeError(f'"{text.strip()}" must be a constant that is already known', text.strip())
        return value

    def _statement(self, line: Line) -> None:
        word, rest = split_word(line.text)
        if label := LABEL.fullmatch(line.text):
            self.symbols.define_label(label[1])
        elif line.text == "{":
            if self.bundle:
                raise SourceMistakeError("a bundle is already open")
            self.bundle = line, []
        elif line.text == "}":
            self._close_bundle()
        elif word and rest.startswith("="):
            self.symbols.define_value(word, self._expression(rest[1:]))
        elif word.startswith("."):
            self._directive(word, rest, line)
        elif self.bundle is None:
            for instruction in self._instructions(line.text):
                self.section.issue([instruction], line)
        elif word == "ldconst":
            raise SourceMistakeError("ldconst cannot be part of a bundle; use setzi", word)
        else:
            self.bundle[1].extend(self._instructions(line.text))

    def _instructions(self, text: str) -> list[Instruction]:
        mode = None if "execution_mode" in self.allowed else self.mode
        return parse_instruction(text, mode, self._expression)

    def _close_bundle(self) -> None:
        if self.bundle is None:
            raise SourceMistakeError("no bundle is open")
        (line, halves) = self.bundle
        self.bundle = None
        line = line.with_text("{ " + " ; ".join(half.form.mnemonic for half in halves) + " }")
        if self.optimizing:
            halves.sort(key=lambda half: half.form.is_aux)
        try:
            check_bundle(halves)
        except SourceMistakeError as mistake:
            if "bundles" not in self.allowed or len(halves) != 2:
                raise line.error(mistake.message) from None
            warnings.warn(str(line.error(mistake.message)), AsmWarning, stacklevel=2)
        if self.optimizing and halves[0].form.mnemonic == "rpt":
            self.section.alignment = max(self.section.alignment, 8)
            if len(self.section.data) % 8 and halves[1:] == self._instructions("fnop"):
                halves.pop()
        self.section.issue(halves, line)

    def _directive(self, word: str, rest: str, line: Line) -> None:
        arguments = [argument.strip() for argument in rest.split(",")] if rest else []
        match word, arguments:
            case ".worker" | ".supervisor", []:
                self.mode = "worker" if word == ".worker" else "supervisor"
            case ".text" | ".data" | ".bss" | ".rodata", []:
                self._enter(word)
            case ".section", [name, *options]:
                self._enter(name.strip('"'), *options[:1])
            case ".align" | ".balign", [alignment]:
                self.section.align(self._constant(alignment))
            case ".p2align", [power]:
                self.section.align(1 << (self._constant(power) & 63))
            case ".globl" | ".global" | ".weak", [_, *_]:
                # The vendor's assembler lets a stray @function pass.
                for name in (argument for argument in arguments if argument != "@function"):
                    self.symbols.attributes[_name(name)].binding = "weak" if word == ".weak" else "global"
            case ".type", _ if len(parts := rest.replace(",", " ").split()) == 2:
                self.symbols.attributes[_name(parts[0])].is_function = "function" in parts[1]
            case ".size", [name, size]:
                self.symbols.attributes[_name(name)].size = self._expression(size)
            case ".set" | ".equ", [name, value]:
                self.symbols.define_value(_name(name), self._expression(value))
            case ".space" | ".zero" | ".skip", [count]:
                self.section.append(b"\0", self._constant(count))
            case ".error", _:
                raise SourceMistakeError(rest.strip('"'))
            case ".allow_optimizations", []:
                self.optimizing = True
            case ".allow_invalid_repeat" | ".allow_invalid_execution_mode" | ".warn_on_invalid_bundles", []:
                self.allowed.add(word.partition("invalid_")[2])
            case ".error_on_invalid_bundles" | ".error_on_invalid_execution_mode", []:
                self.allowed.discard(word.partition("invalid_")[2])
            # An operand that does not fit has no encoding, so it is refused whatever these say.
            case ".extern" | ".file" | ".allow_invalid_operands" | ".error_on_invalid_operands", _:
                pass
            case ".ascii", _:
                self.section.append(_string(rest))
            case ".asciz" | ".string", _:
                self.section.append(_string(rest) + b"\0")
            case ".reloc", [place, kind, target] if kind.removeprefix("R_COLOSSUS_") in relocations.NUMBERS:
                where = self.symbols.evaluate(self._expression(place))
                if where is None or where.anchor not in (None, self.current) or where.offset < 0:
                    raise SourceMistakeError("a relocation must be at a known place in this section", place)
                self.section.fixups.append(
                    Fixup(where.offset, kind.removeprefix("R_COLOSSUS_"), self._expression(target), line)
                )
            case _ if word in _DATA_SIZES:
                for argument in arguments:
                    self._datum(argument, _DATA_SIZES[word], line)
            case _:
                raise SourceMistakeError(
                    f"there is no directive {word} with these arguments; is a comma missing?", word
                )

    def _enter(self, name: str, flags: str = "") -> None:
        names = [draft.name for draft in self.drafts]
        if name not in names:
            default = _DEFAULT_FLAGS.get("." + name.lstrip(".").partition(".")[0], "ax")
            self.drafts.append(SectionDraft(name, "".join(flag for flag in "awx" if flag in flags) or default))
        self.current = [*names, name].index(name)

    def _datum(self, text: str, size: int, line: Line) -> None:
        text, at, modifier = text.partition("@")
        kind = _MODIFIERS.get(modifier, "") if at else str(8 * size)
        value = self._expression(text)
        if not kind or relocations.TYPES[relocations.NUMBERS[kind]].size != size:
            raise SourceMistakeError(
                "a .short may take @relative@16@s2, and a .long @abs18@s2 or @abs19@s2", at + modifier
            )
        if at or not isinstance(value, int):
            self.section.fixups.append(Fixup(len(self.section.data), kind, value, line))
            value = 0
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise SourceMistakeError(f"{value} does not fit in {8 * size} bits")
        self.section.append(value.to_bytes(size, "little", signed=value < 0))

    def finish(self, name: str) -> ObjectFile:
        remaining = [
            [entry for fixup in draft.fixups if (entry := self._settle(draft, fixup))] for draft in self.drafts
        ]
        try:
            symbols = self.symbols.exported({anchor for entries in remaining for _, _, anchor, _ in entries})
        except SourceMistakeError as mistake:
            raise AsmError(f"{name}: {mistake.message}") from None
        numbers = {anchor: number for number, anchor in enumerate(symbols)}
        sections = [
            Section(
                draft.name,
                bytes(draft.data),
                draft.alignment,
                draft.flags,
                tuple(Relocation(offset, kind, numbers[anchor], addend) for offset, kind, anchor, addend in entries),
            )
            for draft, entries in zip(self.drafts, remaining, strict=True)
        ]
        return ObjectFile(name, tuple(sections), tuple(symbols.values()))

    def _settle(self, draft: SectionDraft, fixup: Fixup) -> tuple[int, int, int | str, int] | None:
        """Apply a fixup whose value is known by now. Otherwise give the offset, type, anchor and addend."""
        kind = relocations.NUMBERS[fixup.relocation]
        try:
            address = self.symbols.evaluate_for_linker(fixup.target)
            if address is None or abs(address.offset) >> 31:
                raise SourceMistakeError("this must come to a constant, or to one address plus a 32-bit constant")
            if address.anchor is None:
                relocations.relocate(draft.data, fixup.offset, kind, address.offset)
                return None
            if isinstance(address.anchor, str) and address.anchor.startswith(".L"):
                label = address.anchor[2:].partition(":")[0] if ":" in address.anchor else address.anchor
                raise SourceMistakeError(f'the local label "{label}" is never defined', label)
        except SourceMistakeError as mistake:
            raise fixup.line.error(mistake.message, mistake.culprit) from None
        except relocations.RelocationError as error:
            raise fixup.line.error(str(error)) from None
        return fixup.offset, kind, address.anchor, address.offset


def _name(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise SourceMistakeError(f'"{text}" is not a name', text)
    return text


def _string(text: str) -> bytes:
    try:
        if re.fullmatch(r'"(?:[^"\\]|\\[ntr0"\\]|\\x[0-9a-fA-F]{2})*"', text):
            return text[1:-1].encode().decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        pass
    raise SourceMistakeError(r'expected one "string", whose escapes may be \n \t \r \0 \" \\ and \xNN', text)
