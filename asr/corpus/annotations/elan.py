"""Reading ELAN's XML, with the times of dependent tiers worked out."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from asr.corpus.annotations.document import Annotation, Document, Media, Tier
from asr.errors import AsrError
from asr.limits import LINE_CHARACTERS
from asr.text.characters import canonical
from asr.text.files import line_too_long

Span = tuple[float, float]


def read_elan(path: Path) -> Document:
    try:
        root = _parse(path)
        if root.tag != "ANNOTATION_DOCUMENT":
            raise ValueError(f"it holds <{root.tag}>")
        spans = _spans(root)
        tiers = tuple(_tier(element, spans) for element in root.iterfind("TIER"))
        return Document(path, tiers, tuple(_links(root, path.parent)))
    except OSError as error:
        raise AsrError(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise AsrError(f"{path}: not a sound ELAN file ({error} is missing)") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise AsrError(f"{path}: not a sound ELAN file ({error})") from error


def _parse(path: Path) -> Element:
    """The file is read as bytes, since XML states its own encoding."""
    parser = ElementTree.XMLParser()
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_CHARACTERS + 1), b""), 1):
            if len(line) > LINE_CHARACTERS:
                raise line_too_long(path, number)
            parser.feed(line)
    return parser.close()


def _spans(root: Element) -> dict[str, Span]:
    """By its id, the shortest stretch that an annotation is known to lie in."""
    times = {
        slot.attrib["TIME_SLOT_ID"]: float(value) / 1000
        for slot in root.iter("TIME_SLOT")
        if (value := slot.get("TIME_VALUE"))
    }
    spans = {}
    for tier in root.iterfind("TIER"):
        slots = {
            part.attrib["ANNOTATION_ID"]: (
                part.attrib["TIME_SLOT_REF1"],
                part.attrib["TIME_SLOT_REF2"],
            )
            for part in tier.iter("ALIGNABLE_ANNOTATION")
        }
        # The parts of a subdivision may meet at slots that have no time.
        later = {first: last for first, last in slots.values() if first not in times}
        earlier = {last: first for first, last in slots.values() if last not in times}
        for name, (first, last) in slots.items():
            first, last = _follow(earlier, first)[-1], _follow(later, last)[-1]
            if first in times and last in times:
                spans[name] = times[first], times[last]

    parents = {
        part.attrib["ANNOTATION_ID"]: part.attrib["ANNOTATION_REF"]
        for part in root.iter("REF_ANNOTATION")
    }
    for name in parents:
        if span := spans.get(_follow(parents, name)[-1]):
            spans[name] = span
    return spans


def _tier(element: Element, spans: dict[str, Span]) -> Tier:
    """Annotations that share a span, such as the words of a sentence, are joined into one."""
    parts = {part.attrib["ANNOTATION_ID"]: part for part in element.iterfind("ANNOTATION/*")}
    texts = {name: canonical(part.findtext("ANNOTATION_VALUE", "")) for name, part in parts.items()}
    groups = defaultdict(list)
    for name in _in_order(parts):
        groups[spans.get(name)].append(name)
    annotations = [
        Annotation(
            *span, canonical(" ".join(texts[name] for name in groups[span])), groups[span][0]
        )
        for span in sorted(filter(None, groups))
    ]
    return Tier(
        name=element.attrib["TIER_ID"],
        annotations=tuple(annotations),
        parent=element.get("PARENT_REF"),
        participant=element.get("PARTICIPANT", "").strip() or None,
        untimed=tuple(name for name in groups[None] if texts[name]),
    )


def _in_order(parts: dict[str, Element]) -> list[str]:
    """The ids as they stand in the file, but each after the one that it says it follows."""
    following = {
        previous: name
        for name, part in parts.items()
        if (previous := part.get("PREVIOUS_ANNOTATION"))
    }
    followers = set(following.values())
    chains = (
        name for first in parts if first not in followers for name in _follow(following, first)
    )
    return list(dict.fromkeys([*chains, *parts]))


def _follow(links: dict[str, str], start: str) -> list[str]:
    """The chain of links from `start`, up to its end or to where it loops."""
    chain = {start: None}
    while (start := links.get(start, start)) not in chain:
        chain[start] = None
    return list(chain)


def _links(root: Element, folder: Path) -> Iterator[Media]:
    for descriptor in root.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        origin = float(descriptor.get("TIME_ORIGIN") or 0) / 1000
        for url in filter(None, map(descriptor.get, ("RELATIVE_MEDIA_URL", "MEDIA_URL"))):
            path = url.replace("\\", "/").removeprefix("file:").removeprefix("//")
            if path[2:3] == ":":  # /C:/...
                path = path.removeprefix("/")
            # ELAN leaves its URLs unescaped, and other programs do not.
            for spelling in dict.fromkeys([path, unquote(path)]):
                yield Media(folder / spelling, origin)
