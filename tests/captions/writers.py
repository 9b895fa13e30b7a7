"""The bytes of each kind of container, for rows of plain values."""

import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet


def parquet(rows, **options):
    output = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), output, **options)
    return output.getvalue()


def packed_scenes(scenes, folder):
    """A folder of synthetic scenes again, as Parquet and as a tar."""
    rows = [json.loads(line) for line in (scenes / "metadata.jsonl").read_text().splitlines()]
    rows = [row | {"image": (scenes / row["file_name"]).read_bytes()} for row in rows]
    members = []
    for row in map(dict, rows):
        name = row.pop("file_name")
        members += [(name, row.pop("image")), (f"{name}.json", row)]
    folder.mkdir()
    (folder / "x.parquet").write_bytes(parquet(rows, row_group_size=100))
    (folder / "x.tar").write_bytes(tar(members))
    return folder / "x.parquet", folder / "x.tar"


def tar(members, mode="w"):
    output = io.BytesIO()
    with tarfile.open(None, mode, output) as archive:
        for name, content in members:
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def tfrecords(rows, words=None, compression=""):
    """Written by TensorFlow. With `words`, a SequenceExample has that key's text word by word."""
    import tensorflow as tf

    def fill(feature, value):
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, int):
                feature.int64_list.value.append(each)
            else:
                feature.bytes_list.value.append(each if isinstance(each, bytes) else each.encode())

    with tempfile.TemporaryDirectory() as folder:
        with tf.io.TFRecordWriter(f"{folder}/shard", compression) as writer:
            for row in rows:
                record = tf.train.SequenceExample() if words else tf.train.Example()
                for key, value in row.items():
                    if key == words:
                        for word in ("<S>", *value.split(), "</S>"):
                            fill(record.feature_lists.feature_list[key].feature.add(), word)
                    else:
                        fill((record.context if words else record.features).feature[key], value)
                writer.write(record.SerializeToString())
        return Path(folder, "shard").read_bytes()


def workbook(sheets, extra=""):
    """`extra` is XML for the end of each sheet's data."""
    base = "http://schemas.openxmlformats.org"
    relation = f"{base}/officeDocument/2006/relationships"

    def cell(at, value):
        if isinstance(value, str):
            return f'<c r="{at}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{at}"><v>{value}</v></c>'

    def links(*targets):
        tag = '<Relationship Id="r{}" Type="{}/{}" Target="{}"/>'
        body = "".join(tag.format(n, relation, *target) for n, target in enumerate(targets))
        return f'<Relationships xmlns="{base}/package/2006/relationships">{body}</Relationships>'

    main = f'xmlns="{base}/spreadsheetml/2006/main"'
    names = (f'<sheet name="{s}" sheetId="{n + 1}" r:id="r{n}"/>' for n, s in enumerate(sheets))
    files = {
        "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{relation}">'
        f"<sheets>{''.join(names)}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": links(
            *(("worksheet", f"worksheets/sheet{n + 1}.xml") for n in range(len(sheets)))
        ),
    }
    for number, rows in enumerate(sheets.values(), 1):
        body = "".join(
            f'<row r="{r}">'
            + "".join(cell(f"{chr(65 + c)}{r}", v) for c, v in enumerate(row))
            + "</row>"
            for r, row in enumerate(rows, 1)
        )
        files[f"xl/worksheets/sheet{number}.xml"] = (
            f"<worksheet {main}><sheetData>{body}{extra}</sheetData></worksheet>"
        )
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return output.getvalue()
