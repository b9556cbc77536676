"""From a source to its pack: decoded on the first start, and found again from file times after."""

import json
import re
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from angiosweep.cache import cache_root, cached
from angiosweep.data.decode import Decoded, decode, encode, in_order
from angiosweep.data.files import walk
from angiosweep.data.intensity import stretch
from angiosweep.data.labels import list_values, one_meaning
from angiosweep.data.layouts.detect import list_set
from angiosweep.data.layouts.listing import Item, Listing, some
from angiosweep.data.pack import INDEX, PIXELS, Case, Pack, open_pack, write_index
from angiosweep.data.patients import find_patients
from angiosweep.data.phantoms import draw_patient
from angiosweep.data.settings import DataSettings, PhantomSettings, Source
from angiosweep.digests import digest, file_digest
from angiosweep.errors import UserError

_QUIET_SECONDS = 15
_UNSTORABLE = re.compile(
    r"[\x00-\x1f\ud800-\udfff]"
)  # surrogates stand for bytes that are not text


@dataclass(frozen=True)
class Findings:
    """What reading a set showed beside its pixels. It stays on the machine that read it."""

    layout: str
    patients_from: str | None
    identities: dict[str, list[str]]  # see `Patients`
    values: dict[str, int]  # each label value, and the number of files that have it
    notes: list[str]
    problems: list[str]
    unpaired: list[str]


def load_pack(source: Source) -> Pack:
    """The pack of a source, or `UserError` with everything that is wrong with it."""
    return load(source)[0]


def packed(key: str) -> Pack:
    """A pack that this node already has, such as the one a `Subset` names."""
    return open_pack(cache_root() / "packs" / key)


def load(source: Source) -> tuple[Pack, Findings]:
    pack, findings = survey(source)
    if findings.problems:
        raise UserError(describe_problems(str(source.path), findings.problems))
    return pack, findings


def describe_problems(path: str, problems: list[str]) -> str:
    if len(problems) == 1:
        return f"In the data at {path}: {problems[0]}"
    more = ["... `angiosweep data check` lists them all."] if problems[20:] else []
    return "\n  ".join([f"The data at {path} has {len(problems)} problems:", *problems[:20], *more])


def survey(source: Source) -> tuple[Pack, Findings]:
    """Like `load`, but faults are listed and the pack holds whatever could be read."""
    if source.path is None:
        settings = source.phantoms if isinstance(source, DataSettings) else PhantomSettings()
        return _once(asdict(settings), partial(_pack_phantoms, settings))
    listing = list_set(Path(source.path).expanduser().resolve(), source.labels)
    if odd := [ascii(item.name) for item in listing.items if _UNSTORABLE.search(item.name)]:
        raise UserError(
            f"In the data at {source.path}, some names are not UTF-8 or hold control characters: "
            f"{some(odd)}. Rename those files."
        )
    paths = [path for item in listing.items for path in (item.image, item.mask)]
    stamps = {str(path): _stamp(path) for path in paths if isinstance(path, Path)}
    fingerprint = [repr(listing), stamps, source.group, source.labels, source.window]
    return _once(fingerprint, partial(_pack_files, listing, source, stamps))


def _stamp(path: Path) -> list[tuple[int, int, int]]:
    """Changes whenever the file does, even if its modification time is put back."""
    try:
        stats = [file.stat() for file in (walk(path) if path.is_dir() else [path])]
    except FileNotFoundError:
        return []
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]


@cache
def _reader_code() -> str:
    return digest([file_digest(file) for file in sorted(Path(__file__).parent.rglob("*.py"))])


def _once(
    fingerprint: object, make: Callable[[Path], tuple[str, Findings]]
) -> tuple[Pack, Findings]:
    """Run `make` in a scratch folder unless it has run on the same files with the same code."""
    sources, packs = cache_root() / "sources", cache_root() / "packs"
    sources.mkdir(mode=0o700, parents=True, exist_ok=True)
    record = sources / f"{digest([fingerprint, _reader_code()])}.json"
    with FileLock(record.with_suffix(".lock")):
        if record.exists():
            known = json.loads(record.read_bytes())
            if (packs / known["key"] / INDEX).exists():
                return open_pack(packs / known["key"]), Findings(**known["findings"])
        for abandoned in sources.glob(f"{record.stem}-*"):
            shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=f"{record.stem}-", dir=sources) as name:
            scratch = Path(name)
            key, findings = make(scratch)
            folder = cached(
                "packs", key, lambda to: [shutil.move(scratch / f, to) for f in (PIXELS, INDEX)]
            )
            if not findings.problems:  # a fault may pass, as when a network drive comes back
                (scratch / "record").write_text(
                    json.dumps({"key": key, "findings": vars(findings)})
                )
                (scratch / "record").replace(record)
    return open_pack(folder), findings


def _write(folder: Path, encoded: Iterable[tuple[Case, bytes]]) -> list[Case]:
    cases = []
    with (folder / PIXELS).open("wb") as file:
        for case, data in encoded:
            cases.append(replace(case, offset=file.tell()))
            file.write(data)
    return cases


def _pack_phantoms(settings: PhantomSettings, folder: Path) -> tuple[str, Findings]:
    def encode_patient(number: int) -> list[tuple[Case, bytes]]:
        patient, encoded = f"phantom_{number:03d}", []
        for frame, (image, mask) in enumerate(draw_patient(settings, number)):
            item = Item(f"{patient}_{frame}.png", folder, folder, patient=patient)
            encoded.append(encode(item, None, *stretch(image), mask))
        return encoded

    patients = in_order(encode_patient, range(settings.patients))
    cases = _write(folder, (pair for patient in patients for pair in patient))
    findings = Findings("phantoms", "the generator", {}, {"1": len(cases)}, [], [], [])
    return write_index(folder, cases, True, None), findings


def _pack_files(
    listing: Listing, source: Source, stamps: dict[str, list[tuple[int, int, int]]], folder: Path
) -> tuple[str, Findings]:
    labels = source.labels or listing.labels
    by_image = defaultdict(list)
    for item in sorted(listing.items, key=lambda item: (item.name, item.frame or 0)):
        by_image[item.name].append(item)
    files: dict[str, Decoded] = {}

    def encoded() -> Iterable[tuple[Case, bytes]]:
        results = in_order(
            partial(decode, labels=labels, window=source.window),
            by_image.values(),
            lambda items: sum(size for size, _, _ in stamps[str(items[0].image)]),
        )
        told = time.monotonic()
        for name, decoded in zip(by_image, results, strict=True):
            yield from decoded.cases
            decoded.cases.clear()
            files[name] = decoded
            if time.monotonic() - told > _QUIET_SECONDS:
                told = time.monotonic()
                print(f"Packing {source.path}: {len(files)}/{len(by_image)} files", file=sys.stderr)

    cases = _write(folder, encoded())
    headers = {name: file.header_patient for name, file in files.items() if file.header_patient}
    patients = find_patients(listing, headers, source.group)
    cases = [replace(case, group=patients.groups[case.file]) for case in cases]
    values = Counter(value for file in files.values() for value in file.values)
    uncertain = [name for file in files.values() for name in file.uncertain]
    problems = [
        *listing.problems,
        *(problem for file in files.values() for problem in file.problems),
        *_label_problems(cases, set(values), uncertain, chosen=labels is not None),
        *patients.problems,
    ]
    if not cases and not problems:
        problems.append(
            "No images with masks were found. Use an images and a masks folder, NAME.png beside "
            "NAME_gt.png, or a CSV manifest; unpack archives first."
        )
    notes = [*listing.notes, *patients.notes]
    findings = Findings(
        listing.layout,
        patients.origin,
        patients.identities,
        dict(values),
        notes,
        problems,
        [*listing.unpaired],
    )
    window = next((file.window for file in files.values() if file.window), None)
    return write_index(folder, cases, False, window), findings


def _label_problems(
    cases: list[Case], values: set[str], uncertain: list[str], chosen: bool
) -> list[str]:
    fix = "Say which are vessel with --labels, or `labels: [...]` under `data` in the study."
    if not chosen and (uncertain or not one_meaning(values)):
        where = f" (see the masks of {some(uncertain)})" if uncertain else ""
        return [f"The masks hold several labels{where}: {list_values(values)}. {fix}"]
    foreground = sum(case.foreground for case in cases)
    if chosen and values and not foreground:
        return [f"No mask holds the labels asked for; they hold {list_values(values)}. {fix}"]
    if not chosen and foreground > 0.7 * sum(case.height * case.width for case in cases):
        return [
            "Most of the masks' area is foreground, so they may be dark vessels on white. "
            f"They hold 0 and {list_values(values)}. {fix}"
        ]
    return []
