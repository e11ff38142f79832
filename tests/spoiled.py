"""Model files and tables, each spoiled in a way that a seed picks."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import safetensors.numpy

from deepwarp.persistence import archive

VALUES = [None, True, 0, -1, 3, 10**12, 10**400, 0.5, -1e308, float("nan"), "", "os.system", []]
VALUES += [[1, 2], {}, {"fields": {}}, {"array": "none"}, {"list": 1}, {"labels": [[1], [2]]}]
VALUES += [{"type": "Exp", "fields": {}}, {"type": "Popen", "fields": {"args": "true"}}]
VALUES += [{"custom": "eval", "fields": {}}, json.loads("[" * 400 + "]" * 400)]
CHANGES = [
    lambda a: a[..., :-1] if a.ndim else a[None],
    lambda a: a[1:] if a.ndim else np.stack([a, a]),
    lambda a: np.concatenate([a, a]) if a.ndim else a[None, None],
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a.ravel(),
    lambda a: np.zeros((10**9, *a.shape[1:-1], 0)),
    lambda a: np.zeros((0, *a.shape[1:])),
    lambda a: np.zeros_like(a),
    lambda a: -1 - a,
    lambda a: np.full(a.shape, 1e300),
    lambda a: np.full(a.shape, np.inf),
    lambda a: np.full(a.shape, 10**9),
    lambda a: a.astype(bool),
    lambda a: a.astype(np.complex64),
]
PIECES = [b'"', b"'", b",", b";", b"\t", b"\n", b"\r", b"\0", b"#", b"\xff\xfe", b"\xef\xbb\xbf"]
PIECES += [b"1e999", b"-inf", b"9" * 400, b"0000-00-00", b"99999-01-01", b"31/02/2020", b"%", b" "]
PIECES += [b"2020-01-01T00:00+99:00", b"\xed\xa0\x80", "²٣".encode(), b"," * 5000, b"\n" * 5000]
PIECES += [b"1" * 20_000, b"1," * 3000, b'""' * 3000, b" " * 20_000, b"sep=", b"<", b"&"]


def one_of(options, rng):
    return options[rng.integers(len(options))]


def bytes_of(content, rng):
    content = bytearray(content)
    for _ in range(one_of([1, 1, 2, 8], rng)):
        at, count = rng.integers(len(content) + 1), one_of([1, 1, 4, 50], rng)
        match rng.integers(6):
            case 0:
                del content[at : at + one_of([count, len(content)], rng)]
            case 1 | 2:
                content[at : at + count] = rng.bytes(count)
            case 3:
                content[at:at] = content[at : at + count] * one_of([1, 100], rng)
            case _:
                content[at:at] = one_of(PIECES, rng)
    return bytes(content)


def model(path, rng):
    """Mostly under a right checksum, as one who meant harm would write it."""
    description, arrays = archive.read_archive(path)
    if (way := rng.random()) < 0.1:
        return bytes_of(path.read_bytes(), rng), "bytes"
    if way < 0.5:
        name, change = one_of(sorted(arrays), rng), rng.integers(len(CHANGES))
        arrays[name] = np.array(CHANGES[change](arrays[name]), order="C")
        how = f"{name}, change {change}"
    else:
        places = list(_places(description, ""))
        (parent, key, name), other = one_of(places, rng), one_of(places, rng)
        swapped = json.loads(json.dumps(other[0][other[1]]))
        parent[key] = swapped if way < 0.65 else one_of(VALUES, rng)
        how = f"{name} = {json.dumps(parent[key])[:60]}"
        if way > 0.93:
            del parent[key]
            how = f"{name} removed"
    header = {
        "version": archive.VERSION,
        "sha256": archive._digest(description, arrays),
        "content": description,
    }
    return safetensors.numpy.save(arrays, {"deepwarp": json.dumps(header)}), how


def _places(node, name):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            own = name if key == "fields" else f"{name}.{key}"
            yield node, key, own
            yield from _places(node[key], own)


def tables():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.normal(0, 1000, 60).round(2),
            "kind": rng.choice(["a, b", 'the "c"', "é", None], 60),
            "day": pd.date_range("2020-01-01", periods=60),
            "y": rng.random(60),
        }
    )
    frame.to_excel(sheet := io.BytesIO(), index=False)
    text = frame.to_csv(index=False)
    return {
        "csv": text.encode(),
        "semicolons": frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y").encode("cp1252"),
        "tabs": frame.to_csv(sep="\t", index=False).encode("utf-16"),
        "gzip": gzip.compress(text.encode(), mtime=0),
        "parquet": frame.to_parquet(compression=None, row_group_size=20),
        "xlsx": sheet.getvalue(),
    }


def table(clean, rng):
    """An archive is mostly spoiled inside, where its checksums do not tell."""
    name = one_of(list(clean), rng)
    if name == "gzip" and rng.random() < 0.5:
        return gzip.compress(bytes_of(clean[one_of(["csv", "parquet"], rng)], rng)), "in gzip"
    if name == "xlsx" and rng.random() < 0.8:
        with zipfile.ZipFile(io.BytesIO(clean[name])) as old:
            part = one_of([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 9], rng)
            with zipfile.ZipFile(found := io.BytesIO(), "w") as new:
                for own in old.namelist():
                    new.writestr(own, _xml(old.read(own), rng) if own == part else old.read(own))
        return found.getvalue(), part
    return bytes_of(clean[name], rng), name


def _xml(content, rng):
    if rng.random() < 0.4:
        return bytes_of(content, rng)
    pieces = content.split(b'"')
    odd = [b"", b"-1", b"0", b"1048576", b"9" * 12, b"XFD1048576", b"A1:XFD1048576", b"s", b"d"]
    pieces[rng.integers(len(pieces) // 2) * 2 + 1] = one_of(odd, rng)
    return b'"'.join(pieces)
