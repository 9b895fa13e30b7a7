"""Tables in and out, with no model."""

import base64
import csv
import io
import json
import zipfile

import pytest
from python_calamine import CalamineWorkbook

from captions.errors import InputError
from captions.photos.normalise import read_file
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from showtell.inference import tables
from showtell.inference.into import Into
from showtell.inference.items import read_items
from showtell.inference.output_file import OutputFile
from tests.captions.samples import lines, photo, table, write
from tests.captions.writers import parquet, tar, tfrecords, workbook

PHOTOS = {f"photos/{n}.png": photo(n) for n in (1, 2)}
CELLS = [
    ["sku", "image", "brand", "note", "Caption"],
    ["0012", "photos/2.png", "Café &amp; Co", " two\nlines ", ""],
    ["12345678901234567890", "photos/gone.png", "Puma", "=1+1", "N/A"],
    ["1e5", "", "", "-5", "<b>old</b>"],
    ["7.0", "photos/2.png", "Nike", 'a "b" , c; _x000A_', ""],
    ["8", "photos/1.png", "", "", ""],
]
OBJECTS = [dict(zip(CELLS[0], row, strict=True)) for row in CELLS[1:]]
KINDS = {
    "x.csv": lambda: table(CELLS),
    "excel.csv": lambda: table(CELLS, ";").encode("cp1252"),
    "x.tsv": lambda: table(CELLS, "\t").encode("utf-16"),
    "x.json": lambda: OBJECTS,
    "nested.json": lambda: {"version": 1, "images": OBJECTS},
    "x.jsonl": lambda: lines(OBJECTS),
    "x.xlsx": lambda: tables.encoded(".xlsx", OBJECTS),
    "x.parquet": lambda: parquet(OBJECTS),
}
RESULT = {"caption": "=SUM(1)", "confidence": 0.5, "decision": "publish"}


def cells_of(ending, data):
    if ending == ".xlsx":
        return CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0).to_python()
    if ending == ".json":
        return [list(json.loads(data)[0]), *(list(row.values()) for row in json.loads(data))]
    assert data.startswith(b"\xef\xbb\xbf")
    text = data.decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=";" if "sku;" in text else ","))


def finished(items):
    rows = ({"file": i.photo, "error": i.problem} if i.problem else RESULT for i in items)
    return list(map(tables.result_cells, rows))


@pytest.mark.parametrize("name", KINDS)
def test_every_row_and_cell_of_any_table_comes_back_as_it_was(tmp_path, name):
    write(tmp_path, PHOTOS | {name: KINDS[name]()})
    items = read_items([tmp_path / name], ["brand"])
    assert [item.problem.split(" (")[0] for item in items] == [
        *("", "the photo is missing", "it names no photo", "", "")
    ]
    assert [item.context["brand"] for item in items] == ["Café &amp; Co", "Puma", "", "Nike", ""]
    assert [read_file(items[n].photo, LocalFiles()) for n in (0, 4)] == [photo(2), photo(1)]
    for ending in (".csv", ".xlsx", ".json"):
        found = cells_of(ending, tables.encoded(ending, finished(items), items))
        expected = [list(row) for row in CELLS]
        if ending == ".csv" and not name.endswith("sv"):  # text must not turn into a formula
            expected[2][3], expected[3][3] = "'=1+1", "'-5"
        assert [row[:5] for row in found] == expected
        assert found[0][5:] == [
            "showtell_caption",
            "confidence",
            "decision",
            "reason",
            "source",
            "doubt",
        ]
        assert found[1][5] == ("'=SUM(1)" if ending == ".csv" else "=SUM(1)")
        assert float(found[1][6]) == 0.5 and found[1][7:] == ["publish", "", "model", ""]
        assert found[2][7] == "review" and found[2][8].startswith("the photo is missing")
        assert found[3][7] == "" and found[3][8].startswith("it names no photo")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one column.csv", "image\nphotos/2.png\nphotos/1.png\n"),
        ("one odd column.csv", "Bild\nphotos/2.png\nphotos/1.png\n"),
        ("list.txt", "photos/2.png\nphotos/1.png\n"),
        ("no header.csv", "photos/2.png,Puma\nphotos/1.png,Nike\n"),
        ("titled.csv", "Spring, 2024\n\nsku,brand,size\n2,Puma,9\n1,Nike,8\n"),
        ("a value like a header.csv", "sku,kind\n2,Photo\n1,Image\n"),
        ("flickr.token", "2.png#0\ta dog runs\n1.png#0\ta cat sits\n"),
        ("coco.json", {"images": [{"id": n, "file_name": f"{n}.png"} for n in (2, 1)]}),
        ("one column.xlsx", workbook({"A": [["image"], ["2.png"], ["1.png"]]})),
        ("inside.parquet", parquet([{"image": photo(n), "brand": "x"} for n in (2, 1)])),
        ("inside.tar", tar([("2.png", photo(2)), ("2.txt", "a"), ("1.png", photo(1))])),
        ("inside.tfrecord", None),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_table_needs_only_its_photos(tmp_path, name, content):
    write(tmp_path, PHOTOS | {name: content or tfrecords({"image": photo(n)} for n in (2, 1))})
    items = read_items([tmp_path / name])
    assert [read_file(item.photo, LocalFiles()) for item in items] == [photo(2), photo(1)]
    assert len(json.loads(tables.encoded(".json", finished(items), items))) == 2


def test_base64_and_columns_of_one_name_or_none_are_written_back(tmp_path):
    inline = "data:image/png;base64," + base64.b64encode(photo(1)).decode()
    cells = [["", "image", "size", "size", ""], ["0", inline, "S", "9", ""]]
    items = read_items([write(tmp_path, {"x.csv": table(cells)}) / "x.csv"])
    found = cells_of(".csv", tables.encoded(".csv", finished(items), items))
    assert [row[:5] for row in found] == cells
    [row] = json.loads(tables.encoded(".json", finished(items), items))
    assert (row["size"], row["size.1"]) == ("S", "9")


def test_a_workbook_keeps_its_formulas_and_its_other_sheets(tmp_path):
    rows = [["Spring"], [], ["image", "price"], ["1.png", 41], [], ["2.png", 7]]
    plain, book = io.BytesIO(workbook({"New": rows, "Notes": [["a", "b"]]})), tmp_path / "x.xlsx"
    with zipfile.ZipFile(plain) as before, zipfile.ZipFile(book, "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(b"<v>41</v>", b"<f>40+1</f><v>41</v>"))
    items = read_items([write(tmp_path, PHOTOS) / "x.xlsx"])
    (tmp_path / "out.xlsx").write_bytes(tables.encoded(".xlsx", finished(items), items))
    found = CalamineWorkbook.from_path(str(tmp_path / "out.xlsx"))
    assert found.get_sheet_by_name("Notes").to_python() == [["a", "b"]]
    assert [row[:3] for row in found.get_sheet_by_name("New").to_python()] == [
        *(["Spring", "", ""], [""] * 3, ["image", "price", "caption"]),
        *(["1.png", 41, "=SUM(1)"], [""] * 3, ["2.png", 7, "=SUM(1)"]),
    ]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as out:
        assert b"".join(map(out.read, out.namelist())).count(b"<f>") == 1


def test_context_is_refused_by_name(tmp_path):
    rows = [["image", "brand", "note"], ["1.png", "", "x" * 201]]
    path, folder = write(tmp_path, PHOTOS | {"x.csv": table(rows)}) / "x.csv", tmp_path / "photos"
    for paths, columns, given, sentence in (
        ([path], ["brnd"], {}, "'brnd', which .*x.csv lacks. It has brand"),
        ([path], ["note"], {}, "The note of .*x.csv, line 2 is longer"),
        ([folder], ["brand", "type"], {"brand": "A"}, "needs the context type"),
        ([folder], ["brand"], {"brnd": "A"}, "no column 'brnd'. It takes brand"),
        ([folder], [], {"brand": "A"}, "takes no context"),
    ):
        with pytest.raises(InputError, match=sentence):
            read_items(paths, columns, given)
    [item] = read_items([path], ["brand", "type"], {"type": " Casual\nShoes"})
    assert item.context == {"brand": "", "type": "Casual Shoes"}


def test_the_photos_column_can_be_chosen(tmp_path):
    path = write(tmp_path, PHOTOS | {"x.csv": "image,back\n1.png,2.png\n"}) / "x.csv"
    ways = [{}, {"usual_column": "back"}, {"usual_column": "side"}]
    ways.append({"settings": DataSettings(photo_column="back")})
    assert [read_items([path], **way)[0].id for way in ways] == ["1", "2", "1", "2"]


def test_no_input_is_replaced_and_photos_make_a_table_too(tmp_path):
    write(tmp_path, PHOTOS | {"x.csv": table(CELLS)})
    (tmp_path / "link.csv").symlink_to("x.csv")
    items, before = read_items([tmp_path / "x.csv"]), (tmp_path / "x.csv").read_bytes()
    for name in ("x.csv", "link.csv"):
        with pytest.raises(InputError, match="would replace"):
            OutputFile(tmp_path / name, tables.files_of(items))
    assert (tmp_path / "x.csv").read_bytes() == before
    items = read_items([tmp_path / "photos"])
    header, first, _ = cells_of(".csv", tables.encoded(".csv", finished(items), items))
    assert header[:2] == ["file", "caption"] and first[0] == str(tmp_path / "photos" / "1.png")
    assert cells_of(".csv", tables.encoded(".csv", [{"a": "\0=b"}])) == [["a"], ["' =b"]]
    assert tables.from_text(first[1]) == "=SUM(1)" and tables.from_text("'tis") == "'tis"


def test_every_photo_of_a_gallery_is_captioned_and_its_row_stays_one_row(tmp_path):
    text = 'Images,Name\n"photos/2.png, photos/1.png",A\nphotos/1.png,B\n'
    items = read_items([write(tmp_path, PHOTOS | {"x.csv": text}) / "x.csv"], ["Name"])
    assert [(item.id, item.context["Name"]) for item in items] == [
        ("2", "A"),
        ("1", "A"),
        ("1", "B"),
    ]
    ours = [tables.result_cells(RESULT | {"caption": f"photo {item.id}"}) for item in items]
    rows = json.loads(tables.encoded(".json", ours, items))
    assert [(row["caption"], row["photo_2_caption"], row["photo_2_source"]) for row in rows] == [
        *(("photo 2", "photo 1", "model"), ("photo 1", "", ""))
    ]


def filled(tmp_path, content, column="alt", name="x.csv", ending=None, caption="a dog"):
    """Photo 1 gets a caption to publish, and photo 2 one that needs review."""
    items = read_items([write(tmp_path, PHOTOS | {"3.png": photo(3), name: content}) / name])
    into = Into(items, column, DataSettings())
    rows = [
        {"error": item.problem}
        if item.problem
        else {"caption": caption, "decision": "review" if item.id == "2" else "publish"}
        for item in into.wanted
    ]
    return into.encoded(ending or name[name.index(".") :], rows)


# The caption is expected in place of each ^.
@pytest.mark.parametrize(
    "text",
    [
        "image,alt,sku\n1.png,^,007\n2.png,,=1+1\n,,-5\n3.png,Mine, x \n",
        "\ufeffimage;alt\r\n1.png;^\r\n\r\n2.png;\r\n3.png;^",
        "image\talt\r1.png\t^\r",
        'Spring export\n\n"alt","image"\n"^","1.png"\n',
        'body,image,alt\n"<p>a, ""b""\r\nc\u2028</p>",1.png,^\n12" tall,3.png,^\n',
        'image,alt\n"1.png, 2.png, 3.png",Mine for all\n',
        "image,alt\n1.png|2.png|3.png,^||^\n1.png|3.png,Mine|^\n",
    ],
)
def test_into_changes_nothing_but_the_empty_cells(tmp_path, text):
    assert filled(tmp_path, text.replace("^", "").encode()) == text.replace("^", "a dog").encode()


@pytest.mark.parametrize(
    ("before", "column", "after"),
    [
        ("image,n,alt\n1.png\n", "alt", 'image,n,alt\n1.png,,"a ""b"", c"\n'),
        (
            'Images,Alt\n"1.png, 3.png",\n',
            "Alt",
            'Images,Alt\n"1.png, 3.png","a ""b""\\, c, a ""b""\\, c"\n',
        ),
        ('Images,Name\n"1.png, 3.png",\n', "Name", 'Images,Name\n"1.png, 3.png","a ""b"", c"\n'),
        (
            "Handle,Title,Image Src\nmug,,1.png\nmug,,3.png\n",
            "Title",
            'Handle,Title,Image Src\nmug,"a ""b"", c",1.png\nmug,,3.png\n',
        ),
    ],
    ids=["a short row", "a gallery's list", "a product's column", "a product's later row"],
)
def test_into_writes_cells_as_shops_read_them(tmp_path, before, column, after):
    assert filled(tmp_path, before, column, caption='a "b", c').decode() == after


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_into_gives_utf_8(tmp_path, encoding):
    found = filled(tmp_path, "image;brand;alt\n1.png;Café;\n".encode(encoding), caption="犬")
    assert found.decode() == "\ufeffimage;brand;alt\n1.png;Café;犬\n"


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".json"])
@pytest.mark.parametrize("name", ["x.csv", "x.xlsx", "x.json"])
def test_into_reads_and_writes_any_table(tmp_path, name, ending):
    rows = [{"image": f"{n}.png", "alt": "Mine" * (n == 3), "sku": "007"} for n in (1, 2, 3)]
    found = filled(tmp_path, tables.encoded(name[1:], rows), name=name, ending=ending)
    assert cells_of(ending, found) == [
        ["image", "alt", "sku"],
        *(["1.png", "a dog", "007"], ["2.png", "", "007"], ["3.png", "Mine", "007"]),
    ]


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("image,Alt Text\n1.png,\n", "no column 'alt'. It has 'image', 'Alt Text'"),
        ("image,text,alt,alt\n1.png,,,\n", "2 columns named 'alt'"),
        ('image,a,b,c,alt\n1.png,"a,b","c,\n', "line 2, has unpaired quotes"),
    ],
)
def test_into_refuses_what_is_ambiguous(tmp_path, text, sentence):
    with pytest.raises(InputError, match=sentence):
        filled(tmp_path, text)
