"""Seeded damage to bytes, text, JSON values and protobuf messages. `chance` is a random.Random."""

import re

NUMBERS = [0, 1, 2, 3, 7, 255, 256, 4096, 30000, 65535, 2**24, 2**31 - 1, 2**31, 2**32 - 1, -1]
WORDS = [
    *map(str, NUMBERS),
    *["", "nan", "inf", "-0", "1e999", "1e-999", "0x" + "f" * 5000, "9" * 5000, "1_0", "1:2:3"],
    *["null", "true", "~", "~\0", "~nobody/x", "../x", "/", "x" * 5000, "2001-13-45", "\u00b2"],
    *["\u0663", "\u2028", "\x85", "\x1b", "\ufeff", "\xa0", "\t", " " * 20000, "\\ud800", "%s{0}"],
    *["[", "]", "{", "}", "[]", "{}", "()", ",", ":", ": ", "- ", "? ", "#", "=", "'", '"', "\\"],
    *["[" * 3000, "[" * 400 + "]" * 400, "{a: " * 3000, "-" * 3000 + "1", "1+" * 3000 + "1"],
    *["&a ", "*a", "&a [*a]", "<<: *a", "<<: 1", "---\n", "%YAML 9.9\n", "|\n", '"\\U99999999"'],
    *["!!binary ", "!!set ", "!!int x", "!!python/name:os.getcwd ", "{[1]: 2}", "{**a}", "b'x'"],
]
VALUES = [
    *NUMBERS,
    *[None, True, 0.5, -0.5, 1e308, float("nan"), float("inf"), 10**400, "\ud800", "\0"],
    *[[], {}, [[]], [None], {"0": {}}, [1] * 3, [10**400], ["x"] * 70000, [1] * 5000],
]


def damaged_bytes(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 4])):
        # Most formats keep their sizes near an end.
        at = chance.randrange(min(len(data), chance.choice([40, 200, len(data)])) or 1)
        at = max(len(data) - 1 - at, 0) if chance.random() < 0.15 else at
        action, width = chance.randrange(8), chance.choice([1, 2, 4, 4, 8])
        if action == 0:
            del data[at:]
        elif action == 1:
            del data[at : at + width]
        elif action == 2:
            start = chance.randrange(len(data) or 1)
            data[at:at] = data[start : start + chance.randrange(1, 64)]
        elif action == 3:
            data[at : at + width] = bytes(chance.randrange(256) for _ in range(width))
        elif action == 4 and data:
            data[at] ^= 1 << chance.randrange(8)
        else:
            number = chance.choice(NUMBERS) % 256**width
            data[at : at + width] = number.to_bytes(width, chance.choice(["little", "big"]))
    return bytes(data)


def damaged_text(text, chance):
    for _ in range(chance.choice([1, 1, 2, 3])):
        by_line = chance.random() < 0.3
        parts = text.splitlines(True) if by_line else re.findall(r"[\w.-]+|\s+|.", text)
        parts = parts or [""]
        at, action = chance.randrange(len(parts)), chance.randrange(5)
        if action == 0:
            del parts[at]
        elif action == 1:
            parts.insert(at, chance.choice(parts))
        elif action == 2:
            parts[at] = chance.choice(parts)
        else:
            parts[at : at + action - 3] = [chance.choice(WORDS)]
        text = "".join(parts)
    return text


def damaged_file(text, chance):
    if chance.random() < 0.15:
        return damaged_bytes(text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])), chance)
    return damaged_text(text, chance).encode()


def damaged_value(value, chance):
    """Return a copy of a JSON value with one part replaced."""
    if isinstance(value, (dict, list)) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[key] = damaged_value(value[key], chance)
        return value
    return chance.choice(chance.choice([VALUES, WORDS]))


def damage_message(message, chance):
    """Change one field, at any depth, so that the message still parses."""
    present = [field for field, _ in message.ListFields()]
    field = chance.choice(
        present if present and chance.random() < 0.9 else list(message.DESCRIPTOR.fields)
    )
    value = getattr(message, field.name)
    is_list = hasattr(value, "extend")
    if chance.random() < 0.05:
        message.ClearField(field.name)
    elif field.message_type:
        if is_list:
            value = chance.choice(value) if value and chance.random() < 0.95 else value.add()
        damage_message(value, chance)
    elif is_list and value and chance.random() < 0.8:
        at = chance.randrange(len(value))
        value[at] = _scalar(field, value[at], chance)
    elif is_list:
        value.append(_scalar(field, None, chance))
    else:
        setattr(message, field.name, _scalar(field, value, chance))


def _scalar(field, old, chance):
    if field.enum_type:
        return chance.choice(field.enum_type.values).number
    if field.type == field.TYPE_BYTES:
        return damaged_bytes(old or b"12345678", chance)
    if field.type == field.TYPE_STRING:
        names = ["", "images", "t0", "t1", "output0", "Conv", "MaxPool", "Expand", "Resize", "If"]
        return chance.choice([*names, "Tile", "EfficientNMS_TRT", damaged_text(old or "", chance)])
    return chance.choice([n for n in NUMBERS if 0 <= n < 2**31] + [-1] * (field.type != 4))
