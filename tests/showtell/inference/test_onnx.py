"""`showtell export`, and using what it writes with only what the small installs hold."""

import io
import json
import os
import re
import shutil
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import requests
from PIL import Image

from captions.errors import InputError
from captions.synthetic import draw_scene
from showtell import api
from showtell.inference import tables
from tests import needs
from tests.runs import showtell, showtell_process
from tests.showtell import browser
from tests.showtell.commands.test_caption import said_besides_progress
from trainer.onnx import convert, graphs, runtime
from trainer.onnx.quantize import quantize
from trainer.stored import manifest


def saved(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def test_it_gives_the_saved_models_captions_and_decisions(onnx_export, pushed_home, first_run):
    assert onnx_export["same_captions"] >= 0.96 and onnx_export["photos"] > 30
    assert onnx_export["saved_model_cider"] == pytest.approx(first_run["scores"]["eval"]["cider"])
    scenes = [Image.open(io.BytesIO(draw_scene(n).jpeg)) for n in range(1000, 1004)]
    photos = [
        scenes[0],
        scenes[1].resize((301, 177)),
        scenes[2].resize((40, 40)),
        scenes[3].convert("L"),
    ]
    photos = [*map(saved, photos), saved(Image.new("RGB", (90, 70)), "JPEG")]
    models = [api.load_model(onnx_export["path"]), api.load_model(home=pushed_home)]
    for options in ({}, {"n_best": 3, "beam_size": 2}, {"max_length": 2}):
        ours, theirs = (
            [
                each
                for row in model.caption(photos, **options)
                for each in row.get("captions", [row])
            ]
            for model in models
        )
        assert ours == [pytest.approx(each, abs=5e-3) for each in theirs]
    assert (ours[0]["reason"], ours[0]["confidence"]) == ("cut short", 0)
    assert ours[-1]["reason"] == "empty photo"
    assert 0 < models[0].caption(photos[0])[0]["confidence"] < 1
    with pytest.raises(InputError, match="cannot sample"):
        models[0].caption(photos, temperature=1.0)


def test_int8_is_kept_or_refused_by_its_score(onnx_export, pushed_home, tmp_path, monkeypatch):
    folder = shutil.copytree(onnx_export["path"], tmp_path / "model")  # an export may be replaced
    arguments = ["export", folder, "--home", pushed_home, "--json"]
    small = showtell(*arguments, "--int8", "--max-cider-drop", 30).json
    photos = [draw_scene(number).jpeg for number in range(8)]
    exact, rounded = (api.load_model(m["path"]) for m in (onnx_export, small))
    assert small["promise"]["precision"] == 0.7
    assert rounded.card["calibration"]["slope"] != exact.card["calibration"]["slope"]
    assert "publish" in {row["decision"] for row in rounded.caption(photos)}
    assert small["megabytes"] < 0.7 * onnx_export["megabytes"] and small["same_captions"] > 0.8
    graph = onnx.load(folder / runtime.GRAPH, load_external_data=False).graph
    _, _encoder, *loops = graphs.graphs_in(graph)
    in_loops = [node.op_type for body in loops for node in body.node]
    assert "MatMulIntegerToFloat" in in_loops and "MatMul" not in in_loops

    def write_a_bad_one(model, source, stage, *_):
        shutil.copytree(folder, stage)
        path = stage / runtime.SPELLINGS
        path.write_text(path.read_text().replace("circle", "square"))
        manifest.write(stage)

    monkeypatch.setattr(convert, "write", write_a_bad_one)
    for flags, sentence in [(["--int8"], "by more than 2."), ([], "repeats only")]:
        outcome = showtell(*arguments, *flags)
        assert outcome.status == 1 and sentence in outcome.err
    assert os.listdir(tmp_path) == ["model"] and api.load_model(folder).card["onnx"]["int8"]


def test_int8_products_are_close_row_by_row_and_cannot_saturate():
    generator = np.random.default_rng(0)
    weights = {"w": generator.normal(size=(96, 40)), "b": generator.normal(size=40)}
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    x = generator.normal(size=(4, 96)).astype(np.float32)
    x[0, 0], x[1] = 3000, 0  # an outlier must not cost the other rows their precision
    expected, value = x @ weights["w"] + weights["b"], onnx.helper.make_tensor_value_info
    node = onnx.helper.make_node("Gemm", ["x", "w", "b"], ["y"])
    graph = onnx.helper.make_graph([node], "g", [value("x", 1, x.shape)], [value("y", 1, None)])
    opset = onnx.helper.make_opsetid("", convert.OPSET)
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)
    quantize(model, weights)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    [found] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert max(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 0.03
    assert 2 * 255 * int(np.abs(weights["w/int8"]).max()) < 2**15


def test_refusals(onnx_export, pushed_home, tmp_path):
    moved = shutil.copytree(pushed_home / "serving/1", tmp_path / "moved")
    annotated = shutil.copytree(onnx_export["path"], tmp_path / "annotated")
    (annotated / "notes.txt").write_text("mine")
    for arguments, sentence in [
        ([annotated, "--home", pushed_home], "notes.txt is not part of the earlier export"),
        ([tmp_path, "--home", pushed_home], "is not empty, and is not an ONNX export"),
        ([moved, "--home", pushed_home], "is not empty, and is not an ONNX export"),
        ([tmp_path / "new", "--model", onnx_export["path"]], "is an ONNX model already"),
        ([tmp_path / "new", "--model", moved, "--home", tmp_path], "Name them with --data"),
        ([tmp_path / "new", "--model", moved, "--data", tmp_path / "absent"], "absent"),
    ]:
        outcome = showtell("export", *arguments)
        assert outcome.status == 2 and sentence in outcome.err, outcome.err
    assert sorted(os.listdir(tmp_path)) == ["annotated", "moved"]


def only_the_packages_of(lock, folder):
    """An environment in which Python finds no other installed package."""

    def plain(name):
        return re.sub(r"[-_.]+", "-", name).lower()

    lines = (needs.ROOT / "requirements" / lock).read_text().splitlines()
    locked = {"showtell", *(plain(line.partition("==")[0]) for line in lines)}
    others = [
        m for m, owners in packages_distributions().items() if locked.isdisjoint(map(plain, owners))
    ]
    (folder / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({others}))"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(needs.ROOT)])}


def test_the_onnx_install_captions_and_serves(
    onnx_export, pushed_home, scenes, tmp_path, monkeypatch
):
    for name, value in only_the_packages_of("onnx.txt", tmp_path).items():
        monkeypatch.setenv(name, value)
    photo, output = Path(shutil.copy(scenes / "scene-000003.jpg", tmp_path)), tmp_path / "out.json"
    table = tmp_path / "new.xlsx"
    table.write_bytes(tables.encoded(table.suffix, [{"image": photo.name}]))
    done = showtell_process("caption", table, "--model", onnx_export["path"], "--output", output)
    assert done.status == 0 and not said_besides_progress(done), done.err
    [row] = json.loads(output.read_text())
    assert "blue circle" in row["caption"]
    with browser.serving("--model", onnx_export["path"]) as (_, address), requests.Session() as web:
        web.trust_env = False
        answer = web.post(f"{address['url']}/caption", photo.read_bytes()).json()
        assert answer["caption"] == row["caption"] and web.get(address["url"]).ok
        assert "confidence" in web.get(f"{address['url']}/v1/models/showtell/metadata").text
    photo.write_bytes(draw_scene(77_777).jpeg)  # one whose caption the home does not remember
    refused = showtell_process("caption", photo, "--home", pushed_home)
    assert refused.status == 2 and "needs tensorflow" in refused.err
    refused = showtell_process("history", "--home", pushed_home)
    assert refused.status == 1 and "is not installed" in refused.err


def test_python_takes_pillow_images_and_arrays(onnx_export, scenes):
    model, path = api.load_model(onnx_export["path"]), scenes / "scene-000003.jpg"
    [expected] = model.caption(path)
    image, turned = Image.open(path), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    image.rotate(180).save(turned, "PNG", exif=exif)
    pixels, upside_down = np.asarray(image), Image.open(turned)
    for photos, count in [
        (image, 1),
        (pixels, 1),
        (np.stack([pixels] * 3), 3),
        (iter([upside_down, np.asarray(image.convert("RGBA")), pixels[::-1][::-1]]), 3),
    ]:
        named = [expected | {"image_id": str(n), "file": None} for n in range(count)]
        assert model.caption(photos) == [pytest.approx(row, abs=1e-4) for row in named]
    assert upside_down.getexif()[0x0112] == 3  # the caller's image is left alone
    assert model.caption(pixels[..., :1]) == model.caption(pixels[..., 0])
    for photos, sentence in [
        (pixels / 255, "float64, whose range is unknown"),
        ([pixels, pixels.transpose(2, 0, 1)], r"Photo 1 is an array of shape \(3, 64, 64\)"),
        (None, "Photo 0 is a NoneType"),
    ]:
        with pytest.raises(InputError, match=sentence):
            model.caption(photos)
    closed = Image.open(Path(path))
    closed.close()
    assert "cannot be read" in model.caption(closed)[0]["error"]


def test_no_command_uses_a_model_without_its_manifest(onnx_export, pushed_home, scenes, tmp_path):
    for name, model in {"onnx": onnx_export["path"], "saved": pushed_home / "serving/1"}.items():
        copy = shutil.copytree(model, tmp_path / name)
        (copy / manifest.MANIFEST).unlink()
        for arguments in (
            ["caption", scenes],
            ["serve", "--port", 0],
            ["backfill", scenes, tmp_path / f"{name}-out"],
        ):
            outcome = showtell(*arguments, "--model", copy)
            assert outcome.status == 1 and "manifest.json is missing" in outcome.err
