"""ELAN's annotation format, EAF 3.0."""

import mimetypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from asr.formats.link import Link, relative_url
from asr.formats.timeline import Interval, Tiers, tiers_of
from asr.transcription.transcript import Transcript

_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_INDENT = "    "
# The schema fixes the order of a document's parts. The rest come after these.
_ORDER = [
    *("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE"),
    *("LOCALE", "LANGUAGE", "CONSTRAINT"),
]
_WITHIN, _ONE_TO_ONE = "Included_In", "Symbolic_Association"
_CONSTRAINTS = {
    _WITHIN: "Timed annotations inside their parent's interval, with gaps allowed",
    _ONE_TO_ONE: "One annotation for each of the parent's",
}


def as_elan(transcript: Transcript, link: Link) -> str:
    root = Element(
        "ANNOTATION_DOCUMENT",
        {_SCHEMA: "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"},
        AUTHOR="",
        DATE=datetime.now(UTC).isoformat(timespec="seconds"),
        FORMAT="3.0",
        VERSION="3.0",
    )
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if link.media:
        header.append(_media_descriptor(link.media, link.folder or link.media.parent))
    SubElement(root, "TIME_ORDER")
    editor = _Editor(root)
    for tiers in tiers_of(transcript):
        _add_speaker(editor, tiers)
    ElementTree.indent(root, _INDENT)
    return editor.finish()


def with_tiers(path: Path, link: Link, tiers: Mapping[str, tuple[str, Mapping[str, str]]]) -> str:
    """An ELAN file's text with more tiers: by name, a parent and the text for each of its ids."""
    editor = _Editor(_copied(path, link))
    for name, (parent, texts) in tiers.items():
        editor.add_dependent(name, parent, texts.items())
    return editor.finish()


def with_timed_tiers(
    path: Path, link: Link, tiers: Mapping[str, tuple[str, Sequence[Interval]]]
) -> str:
    """The same for tiers with times: by name, a parent and intervals that lie inside its own."""
    editor = _Editor(_copied(path, link))
    for name, (parent, intervals) in tiers.items():
        editor.add_timed(name, parent, intervals)
    return editor.finish()


def with_labels(path: Path, link: Link, labels: Mapping[str, Mapping[str, str]]) -> str:
    """An ELAN file's text with other values: by a tier's name, the text for some of its ids."""
    root = _copied(path, link)
    for tier in root.iterfind("TIER"):
        texts = labels.get(tier.attrib["TIER_ID"], {})
        for part in tier.iterfind("ANNOTATION/*"):
            if (text := texts.get(part.attrib["ANNOTATION_ID"])) is not None:
                for value in part.iterfind("ANNOTATION_VALUE"):
                    value.text = text
    return _Editor(root).finish()


def _copied(path: Path, link: Link) -> Element:
    builder = ElementTree.TreeBuilder(insert_comments=True, insert_pis=True)
    root = ElementTree.parse(path, ElementTree.XMLParser(target=builder)).getroot()
    if link.folder:
        for descriptor in root.iterfind("HEADER/*"):
            _relink(descriptor, path.parent, link.folder, link.media)
    return root


class _Editor:
    """Adds tiers to a document, with the types and the ids that they need."""

    def __init__(self, root: Element) -> None:
        self.root = root
        self.added: list[Element] = []
        self.depths: dict[str | None, int] = {}  # Of the new tiers with times, from 1
        # New slots by time and rank. At one time, what is inside ends first and starts last.
        self.slots: list[tuple[tuple[float, int], Element]] = []
        self.last_slot = _last_number(
            slot.get("TIME_SLOT_ID", "") for slot in root.iter("TIME_SLOT")
        )
        counter = root.findtext("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']", "")
        names = [counter, *(part.get("ANNOTATION_ID", "") for part in root.iterfind("TIER/*/*"))]
        self.last_id = _last_number(names)

    def add_timed(
        self,
        name: str,
        parent: str | None,
        intervals: Iterable[Interval],
        participant: str | None = None,
    ) -> list[str]:
        """A tier with times of its own. Returns the ids of its annotations."""
        tier = self._add_tier(name, parent, "" if parent is None else _WITHIN, participant)
        depth = self.depths[name] = self.depths.get(parent, 0) + 1
        ids = []
        for interval in intervals:
            start, end = self._slot(interval.start, depth), self._slot(interval.end, -depth)
            slots = {"TIME_SLOT_REF1": start, "TIME_SLOT_REF2": end}
            ids.append(self._annotate(tier, "ALIGNABLE_ANNOTATION", slots, interval.text))
        return ids

    def add_dependent(self, name: str, parent: str, texts: Iterable[tuple[str, str]]) -> None:
        """A tier that has no times of its own, only text for annotations of its parent."""
        tier = self._add_tier(name, parent, _ONE_TO_ONE)
        for reference, text in texts:
            self._annotate(tier, "REF_ANNOTATION", {"ANNOTATION_REF": reference}, text)

    def finish(self) -> str:
        if self.slots:
            self._merge_slots()
        # ELAN numbers its next annotation from this.
        for header in self.root.iterfind("HEADER"):
            counter = header.find("PROPERTY[@NAME='lastUsedAnnotationId']")
            if counter is None:
                counter = SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId")
                ElementTree.indent(header, _INDENT, level=1)
            counter.text = str(self.last_id)
        for part in self.added:
            ElementTree.indent(part, _INDENT, level=1)
        body = ElementTree.tostring(self.root, encoding="unicode")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'

    def _add_tier(
        self, name: str, parent: str | None, constraint: str, participant: str | None = None
    ) -> Element:
        tier = Element("TIER", LINGUISTIC_TYPE_REF=self._type(constraint), TIER_ID=name)
        if parent is not None:
            tier.set("PARENT_REF", parent)
            participant = self._parts("TIER", "TIER_ID")[parent].get("PARTICIPANT")
        if participant:
            tier.set("PARTICIPANT", participant)
        return self._insert(tier)

    def _slot(self, milliseconds: int, rank: int) -> str:
        self.last_slot += 1
        name = f"ts{self.last_slot}"
        slot = Element("TIME_SLOT", TIME_SLOT_ID=name, TIME_VALUE=str(milliseconds))
        self.slots.append(((milliseconds, rank), slot))
        return name

    def _merge_slots(self) -> None:
        """The document's own keep their order, which is all that places those without a time."""
        order = next(self.root.iterfind("TIME_ORDER"))
        times = accumulate((float(slot.get("TIME_VALUE") or 0) for slot in order), max)
        own = [((time, 0), slot) for time, slot in zip(times, order, strict=True)]
        order[:] = [slot for _, slot in sorted(own + self.slots, key=lambda pair: pair[0])]
        self.added.append(order)

    def _annotate(self, tier: Element, kind: str, attributes: dict[str, str], text: str) -> str:
        self.last_id += 1
        name = f"a{self.last_id}"
        part = SubElement(
            SubElement(tier, "ANNOTATION"), kind, {"ANNOTATION_ID": name} | attributes
        )
        SubElement(part, "ANNOTATION_VALUE").text = text
        return name

    def _type(self, constraint: str) -> str:
        """The name of a type of our own, since the document's may be tied to a vocabulary."""
        attributes = {
            "GRAPHIC_REFERENCES": "false",
            "LINGUISTIC_TYPE_ID": f"asr-{constraint.lower() or 'segment'}",
            "TIME_ALIGNABLE": str(constraint != _ONE_TO_ONE).lower(),
        }
        if constraint:
            attributes["CONSTRAINTS"] = constraint
            if constraint not in self._parts("CONSTRAINT", "STEREOTYPE"):
                description = _CONSTRAINTS[constraint]
                self._insert(Element("CONSTRAINT", DESCRIPTION=description, STEREOTYPE=constraint))
        name = attributes["LINGUISTIC_TYPE_ID"]
        if name not in self._parts("LINGUISTIC_TYPE", "LINGUISTIC_TYPE_ID"):
            self._insert(Element("LINGUISTIC_TYPE", attributes))
        return name

    def _parts(self, tag: str, key: str) -> dict[str | None, Element]:
        return {part.get(key): part for part in self.root.iterfind(tag)}

    def _insert(self, part: Element) -> Element:
        earlier = _ORDER[: _ORDER.index(part.tag) + 1]
        index = max((n for n, other in enumerate(self.root) if other.tag in earlier), default=0)
        part.tail, self.root[index].tail = self.root[index].tail, f"\n{_INDENT}"
        self.root.insert(index + 1, part)
        self.added.append(part)
        return part


def _add_speaker(editor: _Editor, tiers: Tiers) -> None:
    segments, words, letters = map(tiers.name, ("segments", "words", "letters"))
    ids = editor.add_timed(segments, None, tiers.segments, tiers.speaker)
    if tiers.words:
        editor.add_timed(words, segments, tiers.words)
    if tiers.letters:
        editor.add_timed(letters, words, tiers.letters)
    for name, texts in tiers.labels.items():
        editor.add_dependent(name, segments, zip(ids, texts, strict=True))


def _last_number(names: Iterable[str]) -> int:
    numbers = (re.search(r"\d+$", name) for name in names)
    return max((int(number[0]) for number in numbers if number), default=0)


def _media_descriptor(media: Path, folder: Path) -> Element:
    kind = mimetypes.guess_type(media.name)[0] or ""
    if media.suffix.lower() == ".wav":
        kind = "audio/x-wav"  # ELAN draws a waveform for this name of the type.
    return Element(
        "MEDIA_DESCRIPTOR",
        MEDIA_URL="file:///" + (media.parent.resolve() / media.name).as_posix().lstrip("/"),
        MIME_TYPE=kind if kind.startswith(("audio/", "video/")) else "unknown",
        RELATIVE_MEDIA_URL=relative_url(media, folder),
    )


def _relink(descriptor: Element, old: Path, new: Path, media: Path | None) -> None:
    """Make a link that led to a file from the old folder lead there from the new one."""
    for kind in ("MEDIA_URL", "LINK_URL"):
        if (url := descriptor.get(kind)) is None:
            continue
        name = re.split(r"[/\\]", url)[-1]
        candidates = [old / descriptor.get(f"RELATIVE_{kind}", name), old / name]
        if media and media.name == name:
            candidates.append(media)
        if found := next(filter(os.path.isfile, candidates), None):
            descriptor.set(f"RELATIVE_{kind}", relative_url(found, new))
