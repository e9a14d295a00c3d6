"""Cap'n Proto messages, to and from frozen dataclasses that have the same fields in snake case.

pycapnp only reads the schema. Each field is moved for all the structs of its kind at once, as a column.
A field annotated `Annotated[Ints, "a b"]` is a list of structs as a table, and one with "" is a list of numbers.
A list of structs whose annotation is one dataclass, and no tuple, is that dataclass with a column in each field.
A field named `order` is not stored. It says where the struct's data goes among that of the others of its kind.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import chain, pairwise
from operator import attrgetter
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, bounds, ceil_div, expand, ints
from ipuflow.base.pieces import Pieces
from ipuflow.formats.capnproto.wire import Message, MessageBuilder, Structs, Targets, list_descriptor
from ipuflow.formats.messages import FormatError

_Value = TypeVar("_Value")

_BITS = {"bool": 1, "uint8": 8, "enum": 16, "int32": 32, "uint32": 32, "uint64": 64}
_LIST_CODES = {"uint8": 2, "uint32": 4, "uint64": 5, "text": 6}  # how a pointer names the size of a list's items
_ORDER = "order"


@dataclass(frozen=True)
class _Field:
    kind: str
    item: str  # the kind of a list's items
    offset: int  # in its own size, or among the pointers
    default: int
    schema: Any  # of a struct, or of a list's structs
    names: tuple[str, ...]  # of an enum's values


@dataclass(frozen=True)
class Schema:
    """Of a struct."""

    data_words: int
    pointers: int
    fields: dict[str, _Field]  # by their names in snake case


def schema_of(schema: Any) -> Schema:
    """From pycapnp's."""
    found = {}
    for name, field in schema.fields.items():
        slot = field.proto.slot
        kind = str(slot.type.which())
        item = str(slot.type.list.elementType.which()) if kind == "list" else ""
        found[_snake(name)] = _Field(
            kind,
            item,
            slot.offset,
            int(getattr(slot.defaultValue, kind)) if kind in _BITS else 0,
            schema_of(field.schema.elementType if item else field.schema) if "struct" in (kind, item) else None,
            tuple(field.schema.enumerants) if kind == "enum" else (),
        )
    return Schema(schema.node.struct.dataWordCount, schema.node.struct.pointerCount, found)


def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)


@cache
def _annotations(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in fields(cls) if field.name != _ORDER}


def _table_columns(annotation: Any) -> list[str] | None:
    return list(map(_snake, get_args(annotation)[1].split())) if get_origin(annotation) is Annotated else None


def _split(items: Any, counts: Ints) -> list[Any]:
    return [items[first:last] for first, last in pairwise(bounds(counts).tolist())]


class Reader(Message):
    def record(self, cls: type[_Value], schema: Schema) -> _Value:
        """The root, or as many of its fields as `cls` has."""
        value: _Value = self._records(cls, schema, self.root)[0]
        return value

    def _records(self, cls: Any, schema: Schema, structs: Structs) -> list[Any]:
        if not len(structs):
            return []
        return list(
            map(cls, *(self._column(schema.fields[name], kind, structs) for name, kind in _annotations(cls).items()))
        )

    def _column(self, field: _Field, annotation: Any, owners: Structs) -> Sequence[Any]:
        if field.kind in _BITS:
            numbers = self._numbers(field, owners)
            if field.names and numbers.max() >= len(field.names):
                raise FormatError("it has a kind of step that is not known")
            plain: list[Any] = numbers.astype(
                bool if field.kind == "bool" else field.kind.replace("enum", "u2")
            ).tolist()
            return [field.names[code] for code in plain] if field.names else plain
        if field.kind == "text":
            return self._strings(owners, field.offset)
        if field.kind == "data":
            starts, sizes = self._byte_lists(owners, field.offset)
            self._spend(int(sizes.sum()) // 8)
            return [
                bytes(self._bytes[8 * at : 8 * at + size])
                for at, size in zip(starts.tolist(), sizes.tolist(), strict=True)
            ]
        if field.kind == "struct":
            return self._records(annotation, field.schema, self.struct(owners, field.offset))
        if is_dataclass(annotation):
            return self._as_columns(field, annotation, owners)
        counts, items = self._items(field, annotation, owners)
        if isinstance(items, np.ndarray):
            return _split(items, counts)
        return _split(tuple(items), counts) if items else [()] * len(owners)

    def _as_columns(self, field: _Field, cls: Any, owners: Structs) -> list[Any]:
        counts, members = self.struct_lists(owners, field.offset)
        columns = (
            self._strings(members, inner.offset) if inner.kind == "text" else self._numbers(inner, members)
            for inner in map(field.schema.fields.__getitem__, _annotations(cls))
        )
        return list(map(cls, *(_split(column, counts) for column in columns)))

    def _items(self, field: _Field, annotation: Any, owners: Structs) -> tuple[Ints, AnyArray | list[Any]]:
        """The length of each owner's list, and all their items."""
        columns = _table_columns(annotation)
        if field.item == "struct":
            counts, members = self.struct_lists(owners, field.offset)
            if columns:
                return counts, np.column_stack([self._numbers(field.schema.fields[name], members) for name in columns])
            return counts, self._records(get_args(annotation)[0], field.schema, members)
        starts, counts = self._lists(owners, field.offset, _LIST_CODES[field.item])
        per_word = 64 // _BITS.get(field.item, 64)
        self._check(starts, ceil_div(counts, per_word))
        self._spend(int(counts.sum()))
        owner, number = expand(counts)
        places = starts[owner] * per_word + number
        if field.item == "text":
            return counts, self._strings(Structs(places, np.zeros_like(places), np.ones_like(places)), 0)
        numbers = self._words.view(field.item)[places]
        return counts, numbers.tolist() if columns is None else ints(numbers)

    def _numbers(self, field: _Field, owners: Structs) -> Ints:
        word, shift = divmod(field.offset * (bits := _BITS[field.kind]), 64)
        numbers: Ints = self.word(owners, word) >> shift & ((1 << bits) - 1 if bits < 64 else -1)
        return numbers ^ field.default

    def _strings(self, owners: Structs, slot: int) -> list[str]:
        if not len(owners):
            return []
        values, codes = self.texts(owners, slot)
        return [values[code] for code in codes.tolist()]


@dataclass(frozen=True)
class _Columns:
    """Some structs, field by field. An object that many lists share is read once, and `rows` then repeats it."""

    fields: dict[str, tuple[Any, Any]]  # by name, the annotation and the values
    rows: Ints
    order: list[int] | None = None

    @staticmethod
    def of(cls: Any, structs: Sequence[Any]) -> "_Columns":
        _, firsts, rows = np.unique(np.fromiter(map(id, structs), np.int64), return_index=True, return_inverse=True)
        distinct = [structs[index] for index in firsts.tolist()]
        columns = {name: (kind, list(map(attrgetter(name), distinct))) for name, kind in _annotations(cls).items()}
        return _Columns(columns, rows, list(map(attrgetter(_ORDER), structs)) if hasattr(cls, _ORDER) else None)


def write_records(schema: Schema, *parts: Any) -> Pieces:
    """A message whose root has the fields of all of `parts`."""
    builder = MessageBuilder()
    columns = {name: column for part in parts for name, column in _Columns.of(type(part), [part]).fields.items()}
    root = _Columns(columns, ints([0]))
    _write_pointers(builder, schema, root, builder.structs(_data_words(schema, root), schema.pointers, ints([0])))
    return builder.finish()


def _data_words(schema: Schema, columns: _Columns) -> list[Any]:
    words: list[Any] = [0] * schema.data_words
    for name, (_, values) in columns.fields.items():
        if (field := schema.fields[name]).kind in _BITS:
            word, shift = divmod(field.offset * (bits := _BITS[field.kind]), 64)
            numbers = _checked(name, field.kind, list(map(field.names.index, values)) if field.names else values)
            words[word] = words[word] | ((numbers ^ field.default) & ((1 << bits) - 1 if bits < 64 else -1)) << shift
    return [word[columns.rows] if np.ndim(word) else word for word in words]


def _checked(name: str, kind: str, values: Any) -> Ints:
    least = -(1 << 31) if kind == "int32" else 0
    try:
        numbers = ints(values)
        if len(numbers) == 0 or least <= int(numbers.min()) <= int(numbers.max()) < least + (1 << _BITS[kind]):
            return numbers
    except OverflowError:
        pass
    raise FormatError(f"its {name.replace('_', ' ')} is too large, or negative")


def _write_pointers(builder: MessageBuilder, schema: Schema, columns: _Columns, pointers: Ints) -> None:
    rows = columns.rows
    for name, (annotation, values) in columns.fields.items():
        field = schema.fields[name]
        at = pointers + field.offset
        if field.kind == "text":
            builder.link(at, _write_texts(builder, values, rows))
        elif field.kind == "data":
            order = np.argsort(columns.order, kind="stable") if columns.order else np.arange(len(rows))
            builder.link(at[order], builder.blobs([values[row] for row in rows[order].tolist()]))
        elif field.kind == "struct":
            inner = _Columns.of(annotation, [values[row] for row in rows.tolist()])
            own = builder.structs(_data_words(field.schema, inner), field.schema.pointers, at)
            _write_pointers(builder, field.schema, inner, own)
        elif is_dataclass(annotation):
            builder.link(at, _write_columns(builder, field, annotation, [values[row] for row in rows.tolist()]))
        elif field.kind == "list" and (counts := ints(list(map(len, values)))[rows]).any():
            lists = [values[row] for row in rows.tolist()]
            builder.link(at, _write_lists(builder, name, field, annotation, lists, counts))


def _write_texts(builder: MessageBuilder, texts: Sequence[str], rows: Ints) -> Targets:
    """Most are the same on every tile, so each distinct one is encoded only once."""
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    return builder.texts(list(codes), ints(list(map(codes.__getitem__, texts)))[rows])


def _write_columns(builder: MessageBuilder, field: _Field, cls: Any, values: Sequence[Any]) -> Targets:
    columns: dict[str, tuple[Any, Any]] = {}
    for name, kind in _annotations(cls).items():
        parts = list(map(attrgetter(name), values))
        is_text = field.schema.fields[name].kind == "text"
        columns[name] = kind, list(chain.from_iterable(parts)) if is_text else np.concatenate(parts)
    counts = ints(list(map(len, parts)))
    return _write_structs(builder, field.schema, _Columns(columns, np.arange(counts.sum())), counts)


def _write_structs(builder: MessageBuilder, schema: Schema, columns: _Columns, counts: Ints) -> Targets:
    lists, members = builder.struct_lists(_data_words(schema, columns), schema.pointers, counts)
    _write_pointers(builder, schema, columns, members)
    return lists


def _write_lists(
    builder: MessageBuilder, name: str, field: _Field, annotation: Any, values: Any, counts: Ints
) -> Targets:
    names = _table_columns(annotation)
    items: Any = list(chain.from_iterable(values)) if names is None else np.concatenate(values)
    if field.item == "struct":
        inner = (
            _Columns({column: (int, items[:, at]) for at, column in enumerate(names)}, np.arange(len(items)))
            if names
            else _Columns.of(get_args(annotation)[0], items)
        )
        return _write_structs(builder, field.schema, inner, counts)
    per_word = 64 // _BITS.get(field.item, 64)
    edges = bounds(ceil_div(counts, per_word))
    owner, number = expand(counts)
    words = np.zeros(edges[-1], np.int64)
    places = edges[owner] * per_word + number
    if field.item != "text":
        words.view(field.item)[places] = _checked(name, field.item, items)
    start = builder.add(words)
    if field.item == "text":
        builder.link(start + places, _write_texts(builder, items, np.arange(len(items))))
    return Targets(start + edges[:-1], list_descriptor(_LIST_CODES[field.item], counts))
