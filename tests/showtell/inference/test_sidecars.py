"""Captions in .txt files, in XMP sidecars and inside photos, with no model."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from captions.errors import InputError
from captions.readers.containers.texts import MARKS
from captions.records import DRAFT, PERSON
from captions.synthetic import draw_scene
from showtell.inference.items import read_items
from showtell.inference.people import JUDGED_WRONG
from showtell.inference.sidecars.texts import Texts
from showtell.inference.sidecars.xmp import InsidePhoto, Xmp
from tests import needs
from tests.captions.readers.test_exports import tagged, xmp
from tests.captions.samples import read, write

WORDS = 'Zoë & <b>"Rex"</b> $5 犬'
FOREIGN = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine -->
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
 xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>café</rdf:li></rdf:Bag></dc:subject>{}
</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
DESCRIBED = FOREIGN.format(
    '<dc:description><rdf:Alt><rdf:li xml:lang="x-default">my own words</rdf:li>'
    '<rdf:li xml:lang="de">meine Worte</rdf:li></rdf:Alt></dc:description>'
)

OF_RELEASE_0_3 = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="">
<dc:description xmlns:dc="http://purl.org/dc/elements/1.1/"><rdf:Alt>
<rdf:li xml:lang="x-default">a cat</rdf:li></rdf:Alt></dc:description>
<showtell:Caption xmlns:showtell="urn:showtell:xmp:1/">a cat</showtell:Caption>
<showtell:Source xmlns:showtell="urn:showtell:xmp:1/">model</showtell:Source>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
WRONG = {"decision": "review", "reason": JUDGED_WRONG}
UNSURE = {"decision": "review", "reason": "low confidence"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"a.jpg": draw_scene(1).jpeg}))


def caption(kind, text="a dog", photo="a.jpg", overwrite=False, every=False, home=True, **more):
    """What became of the photo: a key of the writer's counts, or its error."""
    writer = kind(read_items([photo]), overwrite, every, lambda photo: home)
    row = {"file": photo, "caption": text, "decision": "publish", "source": "model"} | more
    if writer.wanted:
        writer.write(row)
    return row.get("error") or ", ".join(+writer.counts)


def edit(*arguments):
    subprocess.run([needs.exiftool(), "-quiet", "-overwrite_original", *arguments], check=True)


def tags(path):
    command = [needs.exiftool(), "-json", "-G1", "--System:all", "--ExifTool:all", path]
    [found] = json.loads(subprocess.check_output(command))
    return found


def files():
    return {path.name: (path.read_bytes(), path.stat().st_ino) for path in Path().iterdir()}


def read_back(source=PERSON):
    """The captions of a.jpg that the readers give with this source."""
    is_text = any(Path().glob("*.txt"))
    other = {"z.jpg": None, "z.txt": "mine"} if is_text else {"z.jpg": tagged(exif="mine")}
    photos = [each for each in read(write(Path.cwd(), other)).photos if each.id == "a"]
    return [c for each in photos for c in each.captions if each.sources.get(c, PERSON) == source]


@pytest.mark.parametrize("kind", [Texts, Xmp, InsidePhoto])
def test_a_caption_is_kept_up_to_date_and_is_never_read_as_a_persons(kind):
    if kind is InsidePhoto:
        needs.exiftool()
    assert caption(kind, **UNSURE) == "held" and list(files()) == ["a.jpg"]
    assert caption(kind, every=True, **UNSURE) == "written" and not read_back()
    before = files()
    assert caption(kind) == "unchanged" and files() == before
    assert caption(kind, "a cat", source="person") == "written" and not read_back()
    assert read_back(DRAFT) == ["a cat"]  # it is trained on, but is no reference
    assert caption(kind, home=False) == "theirs"  # a model alone replaces no verdict's words
    assert caption(kind, "a cat", every=True, **WRONG) == "withdrawn"
    assert caption(kind) == "written" and caption(kind, **UNSURE) == "withdrawn"
    assert not any(b"a cat" in data or b"a dog" in data for data, _ in files().values())


def test_a_text_is_plain_and_its_mark_survives_a_copy_a_resave_and_a_kill(tmp_path, monkeypatch):
    Path(MARKS).write_text('{"name": "torn')
    caption(Texts, WORDS)
    assert Path("a.txt").read_text() == f"{WORDS}\n"
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy")))
    Path("a.txt").write_bytes(f"\ufeff{WORDS} \r\n\r\n".encode())
    assert not read_back() and caption(Texts) == "written"


@pytest.mark.parametrize(
    ("text", "theirs"),
    [("a brown dog\n", ["a brown dog"]), ("a dog\non grass\n", ["on grass"]), ("", [])],
)
def test_a_text_that_a_person_changed_is_theirs(text, theirs):
    caption(Texts)
    Path("a.txt").write_text(text)
    assert caption(Texts, "a cat") == caption(Texts, **WRONG) == "theirs"
    assert Path("a.txt").read_text() == text and read_back() == theirs


@pytest.mark.parametrize("name", ["a.jpg.txt", "a.caption", "a.TXT"])
def test_a_text_under_another_name_is_a_persons_caption(name):
    Path(name).write_text("my dog")
    assert caption(Texts) == "theirs" and not Path("a.txt").exists()


def test_overwrite_deletes_an_unmarked_text_only_if_it_is_the_wrong_caption():
    Path("a.txt").write_text("a dog\n")
    assert caption(Texts, "a cat", overwrite=True, **WRONG) == "held"
    assert caption(Texts, overwrite=True, **WRONG) == "withdrawn" and not Path("a.txt").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-XMP:Rating=4", "-Subject=café", "-Subject=quay", "-XMP:Rights=© Zoë", "-Creator=Ann"],
        ["-EXIF:Rating=4", "-Keywords=café", "-Keywords=quay", "-Copyright=© Zoë", "-By-line=Ann"],
        ["-XMP:Rating=4", "-XPKeywords=café;quay", "-CopyrightNotice=© Zoë", "-Artist=Ann"],
    ],
)
def test_a_new_sidecar_starts_from_the_photos_metadata(arguments):
    edit(*arguments, "-XMP-crs:Exposure2012=1", "-ImageDescription=SONY DSC", "a.jpg")
    assert caption(Xmp, WORDS) == "written"
    found = {name.partition(":")[2]: value for name, value in tags("a.jpg.xmp").items()}
    assert [found[name] for name in ("Rating", "Subject", "Rights", "Creator")] == [
        *(4, ["café", "quay"], "© Zoë", "Ann")
    ]
    assert found["Description"] == found["ImageDescription"] == WORDS
    assert found["AltTextAccessibility"] == WORDS and "Exposure2012" not in found


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.xmp", "a.XMP"])
def test_another_programs_sidecar_is_used_and_keeps_its_contents(name):
    Path(name).write_text(FOREIGN.format(""))
    before = tags(name)
    assert caption(Xmp) == "written" and set(files()) == {"a.jpg", name}
    assert before.items() < tags(name).items() and "<!-- mine -->" in Path(name).read_text()
    assert caption(Xmp, **WRONG) == "withdrawn" and tags(name) == before
    Path(name).write_text(DESCRIBED)
    assert caption(Xmp) == "theirs" and caption(Xmp, overwrite=True) == "written"
    found = tags(name)
    assert (found["XMP-dc:Description"], found["XMP-dc:Description-de"]) == ("a dog", "meine Worte")


def test_a_sidecar_of_release_0_3_is_updated_and_darktable_gets_one_too():
    Path("a.xmp").write_text(OF_RELEASE_0_3)
    assert not read_back() and caption(Xmp) == "written"
    assert [tags(n)["XMP-dc:Description"] for n in ("a.xmp", "a.jpg.xmp")] == ["a dog"] * 2
    assert caption(Xmp, **WRONG) == "withdrawn"
    assert not any(b"a dog" in data for data, _ in files().values())


TIFF = '<t:ImageDescription xmlns:t="http://ns.adobe.com/tiff/1.0/">{}</t:ImageDescription>'
PLACES = {
    "EXIF": lambda text: {"a.jpg": tagged(exif=text)},
    "IPTC": lambda text: {"a.jpg": tagged(iptc=text)},
    "XMP": lambda text: {"a.jpg": tagged(xmp=xmp(text))},
    "alt text": lambda text: {"a.jpg.xmp": xmp(alt=text)},
    "second sidecar": lambda text: {"a.jpg.xmp": xmp(), "a.xmp": xmp(text)},
    "TIFF's field": lambda text: {"a.jpg.xmp": FOREIGN.format(TIFF.format(text))},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("text", ["sunset", "A Samsung camera", "hdr", "SAMSUNG CAMERA PICTURES"])
def test_readers_and_writers_agree_on_what_a_person_wrote(place, text):
    write(Path(), PLACES[place](text))
    is_persons = text in ("sunset", "A Samsung camera")
    assert caption(Xmp) == ("theirs" if is_persons else "written")
    assert read_back() == ([text] if is_persons else [])


@pytest.mark.parametrize(("kind", "name"), [(Xmp, "a.jpg.xmp"), (InsidePhoto, "a.jpg")])
@pytest.mark.parametrize("text", ["my own words", ""])
def test_a_description_that_a_person_edited_or_emptied_stays_so(kind, name, text):
    edit("-ImageDescription=hdr", "a.jpg")
    caption(kind)
    edit(f"-XMP-dc:Description={text}", name)
    assert read_back() == ([text] if text else [])
    for more in ({}, WRONG, {}):
        caption(kind, **more)
        found = {value for tag, value in tags(name).items() if "Description" in tag}
        assert found == ({text} if text else set())
    assert "XMP-iptcCore:AltTextAccessibility" not in tags(name)
    assert caption(kind, overwrite=True) == "written"


def test_a_long_caption_gives_alt_text_of_250_characters_that_is_still_ours():
    caption(Xmp, text := " ".join(["a spotted dog"] * 30))
    found = tags("a.jpg.xmp")
    alt = found["XMP-iptcCore:AltTextAccessibility"]
    assert found["XMP-dc:Description"] == text and 240 < len(alt) <= 250
    assert text.startswith(alt.removesuffix("…") + " ") and not read_back()


def test_a_copy_that_a_photo_tool_exported_is_ours_and_changes_only_with_embed():
    caption(Xmp)
    edit("-tagsFromFile", "a.jpg.xmp", "-XMP", "-Caption-Abstract<Description", "a.jpg")
    Path("a.jpg.xmp").unlink()
    before = Path("a.jpg").read_bytes()
    assert not read_back() and caption(Xmp, **WRONG) == "outdated inside, held"
    assert Path("a.jpg").read_bytes() == before
    assert (
        caption(InsidePhoto, **WRONG) == "withdrawn" and b"a dog" not in Path("a.jpg").read_bytes()
    )


@pytest.mark.parametrize("text", ["<torn", "<other/>"])
def test_a_sidecar_that_is_no_xmp_is_refused_and_kept(text):
    Path("a.xmp").write_text(text)
    with pytest.raises(InputError, match="a.xmp is not valid XMP"):
        caption(Xmp, overwrite=True)
    assert Path("a.xmp").read_text() == text


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif", "heic"])
def test_embedding_changes_only_the_description(ending):
    Image.open("a.jpg").save(name := f"-100%d.{ending}")
    old = ["-XMP-dc:Description=old", "-XMP-dc:Description-de=alt", "-ImageDescription=old"]
    if ending == "jpg":
        old += ["-CodedCharacterSet=UTF8", "-Caption-Abstract=old", "-IPTCDigest=new"]
    edit(*old, "-XMP:Rating=4", "-Artist=Ann", "-GPSLatitude=51.5", f"./{name}")
    os.chmod(name, 0o640)
    before, pixels = tags(f"./{name}"), Image.open(io.BytesIO(Path(name).read_bytes())).tobytes()
    assert caption(InsidePhoto, WORDS, name, overwrite=True) == "written"
    after = tags(f"./{name}")
    moved = ("Offset", "Digest", "MediaData")
    changed = {n for n in before if before[n] != after[n] and not any(m in n for m in moved)}
    assert changed == {n for n in before if before[n] == "old"} and len(changed) > 1
    assert {after[n] for n in (*changed, "XMP-iptcCore:AltTextAccessibility")} == {WORDS}
    assert after.get("Photoshop:IPTCDigest") == after.get("File:CurrentIPTCDigest")
    assert Image.open(name).tobytes() == pixels and os.stat(name).st_mode & 0o777 == 0o640
    assert caption(InsidePhoto, WORDS, name) == "unchanged" and set(files()) == {"a.jpg", name}


def test_embedding_updates_a_sidecar_and_drops_an_iptc_caption_that_cannot_hold_the_words():
    edit("-Caption-Abstract=hdr", "-Keywords=café", "a.jpg")
    Path("a.jpg.xmp").write_text(FOREIGN.format(""))
    assert caption(InsidePhoto, WORDS) == "written" and caption(InsidePhoto, WORDS) == "unchanged"
    found = tags("a.jpg")
    assert "IPTC:Caption-Abstract" not in found and found["IPTC:Keywords"] == "café"
    assert found["XMP-dc:Description"] == tags("a.jpg.xmp")["XMP-dc:Description"] == WORDS


@pytest.mark.parametrize("name", ["b.bmp", "b.gif"])
def test_a_photo_that_cannot_hold_a_caption_is_left_as_it_was(name):
    needs.exiftool()
    Image.open("a.jpg").save(name)
    before = files()
    assert "Leave out --embed" in caption(InsidePhoto, photo=name) and files() == before


def test_only_embedding_needs_exiftool(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="--embed needs ExifTool"):
        InsidePhoto(read_items(["a.jpg"]), False, False, bool)
    assert caption(Xmp) == "written"
