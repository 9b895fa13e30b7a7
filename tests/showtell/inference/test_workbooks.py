"""Our columns in a workbook's structure, and its values as the sheet shows them."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import pytest
from lxml import etree
from python_calamine import CalamineWorkbook

from captions.errors import InputError
from showtell.inference import tables
from showtell.inference.items import read_items
from showtell.inference.workbooks import package
from showtell.inference.workbooks.formats import formatted
from tests.captions.samples import write
from tests.showtell.inference.test_tables import PHOTOS, cells_of, filled, finished

MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SHEET, TABLE, BOOK = "xl/worksheets/sheet1.xml", "xl/tables/table1.xml", "xl/workbook.xml"
BOOK_LINKS, TYPES = "xl/_rels/workbook.xml.rels", "[Content_Types].xml"
ROWS = [["image", "sku"], ["1.png", 12], ["2.png", 7]]
OURS = ["caption", "confidence", "decision", "reason", "source", "doubt"]


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def book(rows, *edits, more=None):
    """Each edit is a part's name, a text in it and the text to put before that."""
    parts, file = parts_of(package.new(rows)) | (more or {}), io.BytesIO()
    for name, text, before in edits:
        assert text in parts[name]
        parts[name] = parts[name].replace(text, before + text, 1)
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()


def with_table(rows, attributes='ref="A1:B3"'):
    table = (
        f'<table {MAIN} id="1" name="T" displayName="T" {attributes}><autoFilter ref="A1:B3"/>'
        '<sortState ref="A2:B3"><sortCondition ref="B2:B3"/></sortState><tableColumns count="2">'
        '<tableColumn id="1" name="image"/><tableColumn id="7" name="sku"/></tableColumns></table>'
    )
    links = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="t" Type="{LINKS}/table" Target="../tables/table1.xml"/></Relationships>'
    )
    listed = f'<tableParts count="1"><tablePart xmlns:r="{LINKS}" r:id="t"/></tableParts>'
    more = {TABLE: table, "xl/worksheets/_rels/sheet1.xml.rels": links}
    return book(rows, (SHEET, "</worksheet>", listed), more=more)


def captioned(tmp_path, data, ending=".xlsx", name="x.xlsx"):
    items = read_items([write(tmp_path, PHOTOS | {name: data}) / name])
    return tables.encoded(ending, finished(items), items)


@pytest.mark.parametrize(("beside", "end"), [([], "H"), (["note"], "I")])
def test_our_columns_join_a_table(tmp_path, beside, end):
    data = captioned(tmp_path, with_table([ROWS[0] + beside, *ROWS[1:]]))
    xml = parts_of(data)[TABLE]
    assert re.findall(r'ref="(.*?)"', xml) == [f"A1:{end}3", f"A1:{end}3", f"A2:{end}3", "B2:B3"]
    columns = etree.fromstring(xml.encode()).find("{*}tableColumns")
    header = ["image", "sku", *beside, *OURS]
    assert [each.get("name") for each in columns] == cells_of(".xlsx", data)[0] == header
    assert int(columns.get("count")) == len({each.get("id") for each in columns}) == len(header)


def test_a_tables_totals_get_no_decision(tmp_path):
    data = with_table([*ROWS, ["Total", 19]], 'ref="A1:B4" totalsRowCount="1"')
    assert cells_of(".xlsx", captioned(tmp_path, data))[-1] == ["Total", 19, *[""] * len(OURS)]


def test_cells_beside_a_table_are_neither_replaced_nor_taken_into_it(tmp_path):
    with pytest.raises(InputError, match="to the right of the table or filter A1:B3"):
        captioned(tmp_path, with_table([*ROWS[:2], ["2.png", 7, "", "a note"]]))
    far = cells_of(".xlsx", captioned(tmp_path, with_table([*ROWS[:2], ["2.png", *[""] * 8, "x"]])))
    assert far[0][:8] == [*ROWS[0], *OURS] and far[2][9] == "x"


def test_our_columns_join_a_filter_and_the_printed_area_and_are_not_hidden(tmp_path):
    names = "".join(
        f'<definedName name="{name}" localSheetId="0">Captions!$A$1:$B$3</definedName>'
        for name in ("_xlnm._FilterDatabase", "_xlnm.Print_Area", "Mine")
    )
    data = book(
        ROWS,
        (SHEET, "</worksheet>", '<autoFilter ref="A1:B3"/>'),
        (SHEET, "<sheetData>", '<cols><col min="3" max="16384" width="0" hidden="1"/></cols>'),
        (BOOK, "<calcPr", f"<definedNames>{names}</definedNames>"),
    )
    parts = parts_of(captioned(tmp_path, data))
    assert '<autoFilter ref="A1:H3"/>' in parts[SHEET]
    assert re.findall(r":\$(\w)", parts[BOOK]) == ["H", "H", "B"]
    columns = etree.fromstring(parts[SHEET].encode()).find("{*}cols")
    assert [(int(c.get("min")), c.get("hidden"), c.get("width") != "0") for c in columns] == [
        *((n, None, True) for n in range(3, 9)),
        (9, "1", False),
    ]


def test_a_wide_title_leaves_no_gap_at_which_a_sort_would_stop(tmp_path):
    found = cells_of(".xlsx", captioned(tmp_path, book([["Spring", *[""] * 7, 2024], [], *ROWS])))
    assert found[2][:8] == [*ROWS[0], *OURS]


def test_every_other_part_of_a_workbook_is_copied_as_it_was(tmp_path):
    data = book(ROWS, more={"xl/slicers/slicer1.xml": "<slicers  unknown='to any library'/>"})
    before, after = parts_of(data), parts_of(captioned(tmp_path, data))
    edited = {name for name in before if before[name] != after[name]}
    assert SHEET in edited and edited <= {SHEET, BOOK, BOOK_LINKS, TYPES}


def test_a_new_workbook_holds_text_as_text_and_refuses_what_it_would_cut():
    cells = ["=1+1", "#N/A", "007", " a\x07b\r", "_x000A_", 10**15, 0, True]
    assert cells_of(".xlsx", package.new([cells])) == [[*cells[:5], str(10**15), 0, True]]
    with pytest.raises(InputError, match="Cell B1 would be longer"):
        package.new([["a", "x" * 32_768]])


def test_an_xlsm_loses_its_macros(tmp_path):
    link = '<Relationship Id="v" Target="vbaProject.bin" Type="http://x/relationships/vbaProject"/>'
    kind = '<Default Extension="bin" ContentType="application/vnd.ms-office.vbaProject"/>'
    types = parts_of(book(ROWS))[TYPES].replace(
        "openxmlformats-officedocument.spreadsheetml.sheet.", "ms-excel.sheet.macroEnabled."
    )
    edits = (BOOK_LINKS, "</Relationships>", link), (TYPES, "<Default", kind)
    data = book(ROWS, *edits, more={"xl/vbaProject.bin": "code", TYPES: types})
    result = captioned(tmp_path, data, name="x.xlsm")
    assert not re.search("vba|macro", str(parts_of(result)))
    assert CalamineWorkbook.from_filelike(io.BytesIO(result)).sheet_names == ["Captions"]


def test_a_csv_has_the_values_that_the_sheet_shows(tmp_path):
    styles = (
        f'<styleSheet {MAIN}><numFmts><numFmt numFmtId="164" formatCode="0000000000000"/></numFmts>'
        '<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/><xf numFmtId="2"/><xf numFmtId="14"/>'
        "</cellXfs></styleSheet>"
    )
    data = book(
        [["image", *"bcdef"], ["1.png", 12345678905, -19.9 * 1.19, 45000, 0.1 + 0.2, "=1"]],
        *((SHEET, f'r="{column}2"', f's="{n}" ') for n, column in enumerate("BCD", 1)),
        more={"xl/styles.xml": styles},
    )
    found = cells_of(".csv", captioned(tmp_path, data, ".csv"))[1]
    assert found[1:6] == ["0012345678905", "-23.68", "2023-03-15", "0.3", "'=1"]


SHOWN = [
    (4006381333931.0, "", "4006381333931"),
    (4006381333931.0, "0.00E+00", "4006381333931"),
    (1.5, "General", "1.5"),
    (2.675, "0.00", "2.68"),
    (0.5, "#.0#", ".5"),
    (1234567.891, "#,##0.00", "1,234,567.89"),
    (1234567.0, '0.0,," M"', "1.2 M"),
    (0.256, "0.0%", "25.6%"),
    (5551234.0, "000\\-0000", "555-1234"),
    (501.0, "00000", "00501"),
    (-5.0, '"$"#,##0.00', "-$5.00"),
    (-5.0, "#,##0.00_);[Red]\\(#,##0.00\\)", "(5.00)"),
    (19.9, "#,##0.00\\ [$€-407]", "19.90 €"),
    (0.0, '0.0;-0.0;"none"', "none"),
    (3.0, 'General" kg"', "3 kg"),
    (12.0, "@", "12"),
    (1.25, "# ?/?", "1.25"),
    (True, "", "TRUE"),
    (date(2024, 3, 5), "dd/mm/yyyy", "05/03/2024"),
    (date(2024, 3, 5), "[$-409]mmmm\\ d\\,\\ yy;@", "March 5, 24"),
    (datetime(2024, 3, 5, 14, 7), "m/d/yyyy h:mm AM/PM", "3/5/2024 2:07 PM"),
    (time(0, 7, 9), "mm:ss", "07:09"),
    (timedelta(hours=30, minutes=5), "[h]:mm:ss", "30:05:00"),
]


@pytest.mark.parametrize(("value", "code", "text"), SHOWN)
def test_number_formats(value, code, text):
    assert formatted(value, code) == text


def test_into_replaces_no_formula(tmp_path):
    formula = '<c r="B2" t="str"><f>IF(1,"")</f><v></v></c>'
    data = book([["image", "alt", "n"], ["1.png", "", 1]], (SHEET, '<c r="C2"', formula))
    with pytest.raises(InputError, match="B2 looks empty, but holds a formula"):
        filled(tmp_path, data, name="x.xlsx")
