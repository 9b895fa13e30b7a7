"""What photo tools, shops and social networks export."""

import base64
import io
import json
import re

import pytest
from PIL import Image

from captions.errors import InputError
from captions.photos.normalise import read_file
from captions.readers.dataset import fingerprint
from captions.readers.source import photos_under
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from tests.captions.samples import captions_in, lines, photo, read, reasons, table, write
from tests.captions.writers import parquet, tar

TEXTS = ["A red kite flies", "Two boats, one oar", "Snow on a café's gate", "A hen in a barn"]
RIGHT = {f"k{n}": [text] for n, text in enumerate(TEXTS)}
PHOTOS = {f"{name}.jpg": None for name in RIGHT}


def xmp(description="", alt=""):
    def field(tag, text):
        items = f'<rdf:li xml:lang="de">{text and "Ein Foto"}</rdf:li>'
        items += f'<rdf:li xml:lang="x-default">{text}</rdf:li>'
        return f"<{tag}><rdf:Alt>{items}</rdf:Alt></{tag}>"

    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" '
        'xmlns:core="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/">'
        f"{field('dc:description', description)}{field('core:AltTextAccessibility', alt)}"
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def tagged(kind="JPEG", exif="", iptc="", **options):
    tags, output = Image.Exif(), io.BytesIO()
    tags[0x010E] = exif.encode()
    Image.new("RGB", (16, 16)).save(output, kind, exif=tags.tobytes(), **options)
    if not iptc:
        return output.getvalue()

    def sized(data, width, more=0):
        return (len(data) + more).to_bytes(width, "big") + data

    block = b"Photoshop 3.0\x008BIM\4\4\0\0" + sized(b"\x1c\2\x78" + sized(iptc.encode(), 2), 4)
    return b"\xff\xd8\xff\xed" + sized(block, 2, 2) + output.getvalue()[2:]


KEPT = {
    "XMP": lambda n, t: {f"{n}.jpg": tagged(exif="an older one", xmp=xmp(t))},
    "WebP": lambda n, t: {f"{n}.webp": tagged("WEBP", xmp=xmp(t))},
    "HEIF": lambda n, t: {f"{n}.HIF": tagged("HEIF", xmp=xmp(t))},
    "IPTC": lambda n, t: {f"{n}.jpg": tagged(exif="an older one", iptc=t)},
    "EXIF": lambda n, t: {f"{n}.png": tagged("PNG", exif=t)},
    "damaged XMP": lambda n, t: {f"{n}.jpg": tagged(exif=t, xmp=b"<x")},
    "alt text": lambda n, t: {f"{n}.jpg": tagged(exif="OLYMPUS DIGITAL CAMERA ", xmp=xmp(alt=t))},
    "sidecar": lambda n, t: {f"{n}.jpg": tagged(xmp=xmp("an older one")), f"{n}.XMP": xmp(t)},
    "long sidecar": lambda n, t: {f"{n}.jpg": None, f"{n}.jpg.xmp": xmp(alt=t)},
    "sidecar of ratings": lambda n, t: {f"{n}.jpg": tagged(exif=t), f"{n}.xmp": xmp()},
}


@pytest.mark.parametrize("where", KEPT)
def test_captions_in_the_photos_metadata(tmp_path, where):
    for name, [text] in RIGHT.items():
        write(tmp_path, KEPT[where](name, text))
    found = read(write(tmp_path, {"bare.jpg": tagged(exif="SONY DSC")}))
    assert {each.id: list(each.captions) for each in found.photos} == RIGHT
    assert (found.format, found.notes) == ("metadata", ())
    assert reasons(found) == {"bare.jpg": "it has no caption"}


def test_a_sidecar_with_two_texts_and_two_photos(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.png": None, "a.xmp": xmp("Our stand", "A stall")})
    assert captions_in(tmp_path) == {"a.jpg": ["Our stand"], "a.png": ["Our stand"]}
    [option] = read(tmp_path).options
    assert captions_in(tmp_path, **option)["a.jpg"] == ["A stall"]
    before = fingerprint(DataSettings(path=str(tmp_path)), LocalFiles())
    with pytest.raises(InputError, match="a.xmp is not valid XMP"):
        read(write(tmp_path, {"a.xmp": "<x"}))
    assert fingerprint(DataSettings(path=str(tmp_path)), LocalFiles()) != before


def test_metadata_does_not_hide_a_table(tmp_path):
    write(tmp_path, {"a.jpg": tagged(exif="An old one"), "x.csv": "image,Satz\na.jpg,A new one"})
    with pytest.raises(InputError, match="caption_column=Satz"):
        read(tmp_path)
    assert captions_in(tmp_path, caption_column="Satz") == {"a": ["A new one"]}
    assert captions_in(tmp_path, format="metadata") == {"a": ["An old one"]}


OTHERS = [f"checked on day {n}" for n in range(4)]


@pytest.mark.parametrize(
    ("columns", "suggested", "notes"),
    [
        ({"Comment": ["Made with a brush"] * 4, "Caption-Abstract": TEXTS}, None, 0),
        ({"File:Comment": OTHERS, "EXIF:ImageDescription": TEXTS}, "File:Comment", 1),
        ({"caption": [f"Photo: Agency {n}" for n in range(4)], "description": TEXTS}, None, 1),
        ({"text": ["Made with a brush"] * 4, "alt": TEXTS}, None, 1),
        ({"caption": [""] * 4, "Image Alt Text": TEXTS}, None, 1),
        ({"description": TEXTS, "alt_text": OTHERS}, "alt_text", 1),
        ({"comment": TEXTS, "Legende": OTHERS}, "Legende", 1),
        ({"caption": TEXTS, "description": TEXTS, "product": OTHERS}, None, 0),
    ],
)
def test_columns_are_judged_by_what_they_hold(tmp_path, columns, suggested, notes):
    rows = [("SourceFile", *columns), *zip(PHOTOS, *columns.values(), strict=True)]
    found = read(write(tmp_path, PHOTOS | {"x.csv": table(rows)}))
    assert {each.id: list(each.captions) for each in found.photos} == RIGHT
    assert found.options == (({"caption_column": suggested},) if suggested else ())
    assert len(found.notes) == notes


def test_a_column_of_one_text_is_not_read_in_silence(tmp_path):
    photos = {f"{n}.jpg": None for n in range(6)}
    rows = [("image", "comment"), *((name, "Made with a brush") for name in photos)]
    assert "repeats one text" in read(write(tmp_path, photos | {"x.csv": table(rows)})).notes[0]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((text.encode().decode("latin-1"), text) for text in ("Grüße", "voilà", "кот в кустах")),
        ("It’s a dog".encode().decode("cp1252"), "It’s a dog"),
        (r"A mug\r\n\nnew, 6\" tall", 'A mug new, 6" tall'),
        ("A mug_x000D_\nnew", "A mug new"),
        ("<think>\nLet me see.\n</think>\n<answer>A dog</answer>", "A dog"),
        ("Let me see.</think>A dog", "A dog"),
        ("[THINK]Hm[/THINK]A dog", "A dog"),
        *((text, text) for text in (r"A window at C:\new", "SÃO PAULO à noite", "I think <3")),
    ],
)
def test_damaged_text_is_mended_and_counted(tmp_path, written, meant):
    write(tmp_path, {"a.jpg": None, "x.json": [{"image": "a.jpg", "caption": written}]})
    found = read(tmp_path)
    assert found.photos[0].captions == (meant,)
    assert bool(found.notes) == (written != meant)


def test_thoughts_that_were_cut_off_are_no_caption(tmp_path):
    found = read(write(tmp_path, {"a.jpg": None, "a.txt": "<think>Let me"}))
    assert reasons(found) == {"a.jpg": "it has no caption"}
    write(tmp_path, {"a.txt": "<think>\nLet me see.\n</think>\nA dog"})
    assert captions_in(tmp_path) == {"a": ["A dog"]}


@pytest.mark.parametrize("ending", ["", ".supplemental-metadata", ".suppl"])
def test_takeouts_numbered_sidecars(tmp_path, ending):
    for number, text in zip(("", "(1)", "(2)"), TEXTS, strict=False):
        write(tmp_path, {f"a.JPG{ending}{number}.json": {"title": "a.JPG", "description": text}})
    found = read(write(tmp_path, {"a.JPG": None, "a(1).JPG": None}))
    assert {each.id: each.captions for each in found.photos} == {
        "a": (TEXTS[0],),
        "a(1)": (TEXTS[1],),
    }
    assert reasons(found) == {"a(2).JPG": "the photo is missing"}


def coded(n, encode=base64.b64encode):
    return encode(photo(n)).decode()


ROWS = [{"image": coded(n), "caption": text} for n, text in enumerate(TEXTS)]
BASE64 = {
    "x.tsv": "".join(
        f"{n}\t{text}\t\t{coded(n, base64.urlsafe_b64encode).rstrip('=')}\n"
        for n, text in enumerate(TEXTS)
    ),
    "x.csv": table(
        [("text", "id", "Bild")]
        + [(text, n, f"data:image/png;base64,{coded(n)}") for n, text in enumerate(TEXTS)]
    ),
    "x.json": json.dumps(
        [row | {"image": coded(n, base64.encodebytes)} for n, row in enumerate(ROWS)]
    ).replace("/", "\\/"),
    "x.jsonl": lines(ROWS),
    "x.parquet": parquet(ROWS),
}


def by_bytes(found):
    files = LocalFiles()
    return {read_file(each.path, files): list(each.captions) for each in found.photos}


@pytest.mark.parametrize("name", BASE64)
def test_photos_as_base64(tmp_path, name):
    found = read(write(tmp_path, {name: BASE64[name]}))
    assert by_bytes(found) == {photo(n): [text] for n, text in enumerate(TEXTS)}


def test_a_preview_in_base64_does_not_replace_the_photo(tmp_path):
    rows = [{"blur": coded(0), "image": "a.jpg", "caption": "A dog"}]
    found = read(write(tmp_path, {"a.jpg": None, "x.jsonl": lines(rows)}))
    assert by_bytes(found) == {photo("a.jpg"): ["A dog"]}


def test_masks_are_not_photos_without_a_caption(tmp_path):
    write(tmp_path, dict.fromkeys(["a.jpg", "a-masklabel.png", "a.jpg.mask.png", "a_back.jpg"]))
    found = read(write(tmp_path, {"a.txt": "A dog", "face_mask.jpg": None}))
    assert list(reasons(found)) == ["a_back.jpg", "face_mask.jpg"]
    assert "Masks" in found.notes[0] and "Found 2" in found.notes[0]


def test_a_format_that_is_not_read_is_named(tmp_path):
    write(
        tmp_path, PHOTOS | {"annotations.xml": '<annotations><image name="k0.jpg"/></annotations>'}
    )
    for path in (tmp_path, tmp_path / "annotations.xml"):
        with pytest.raises(InputError, match="annotations.xml is XML.*does not read"):
            read(path)


def test_files_that_are_not_photos_are_counted(tmp_path, caplog):
    caplog.set_level("INFO", "showtell")
    write(tmp_path, dict.fromkeys(["a.HIF", "b.CR3", "c.cr3", "d.mov", ".hidden"]))
    assert photos_under(str(tmp_path), LocalFiles()) == [f"{tmp_path}/a.HIF"]
    read(write(tmp_path, {"a.txt": "A dog"}))
    assert len(re.findall(r"Ignored 3 non-photo files in .*: 2 .cr3, 1 .mov", caplog.text)) == 2


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"s.JPG": 0, "s.JSON": {"caption": "A"}}, {0: ["A"]}),
        ({"s.jpg": 0, "s.blip2.txt": "A"}, {0: ["A"]}),
        ({"s.jpg": 0, "s.blip2.txt": "B", "s.txt": "A"}, {0: ["A"]}),
        ({"s.0.jpg": 0, "s.1.jpg": 1, "s.txt": "A"}, {0: ["A"], 1: ["A"]}),
        ({"s.0.jpg": 0, "s.0.json": {"width": 2}, "s.txt": "A"}, {0: ["A"]}),
        ({"s.jpg": 0, "s.mask.png": 1, "s.meta.json": {"caption": "A"}}, {0: ["A"]}),
        ({"s.jpg": 0, "s.png": 1, "s.jpg.txt": "A", "s.png.txt": "B"}, {0: ["A"], 1: ["B"]}),
        ({"v.1.jpg": 0, "v.1.txt": "A", "v.2.jpg": 1, "v.3.txt": "B"}, {0: ["A"]}),
    ],
)
def test_webdatasets_keys_and_fields(tmp_path, members, expected):
    packed = tar((name, photo(v) if isinstance(v, int) else v) for name, v in members.items())
    found = read(write(tmp_path, {"x.tar": packed}))
    assert by_bytes(found) == {photo(n): texts for n, texts in expected.items()}
