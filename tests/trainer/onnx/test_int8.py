"""An int8 export whose encoder OpenVINO runs, and whose whole graph ONNX Runtime runs alone."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from captions.synthetic import draw_scene
from tests.trainer.calibrations import audit_of
from tests.trainer.pretrained.shop import ROWS, title
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration
from trainer.hardware.compiled import CompiledEncoder, openvino
from trainer.onnx import convert, graphs, runtime
from trainer.onnx.quantize_encoder import quantize_encoder
from trainer.request import Request
from trainer.stored import card, manifest

REQUESTS = [Request(draw_scene(n).jpeg, context=row) for n, row in enumerate(ROWS)]


@pytest.fixture(scope="module")
def exported(context_model, tmp_path_factory):
    source = shutil.copytree(context_model, tmp_path_factory.mktemp("large") / "model")
    about = card.read_card(source).model_copy(update={"cpu_precision": "float32"})
    manifest.replace(source, about, {})
    folder, samples = tmp_path_factory.mktemp("int8"), [draw_scene(n).jpeg for n in range(50, 58)]
    convert.write(ServedModel(source, accelerate=False), source, folder, True, samples)
    return folder


@pytest.mark.parametrize("accelerate", [True, False])
def test_both_runtimes_publish_nothing_until_it_is_certified(exported, accelerate, tmp_path):
    def answers(folder):
        model = runtime.OnnxModel(folder, accelerate)
        return [(best.text, best.reason) for (best,) in model.answer(REQUESTS)]

    assert answers(exported) == [(title(row), "int8 model") for row in ROWS]
    folder = shutil.copytree(exported, tmp_path / "certified")
    audit = audit_of(np.linspace(-9, 1, 40), [True] * 40, [ROWS[0]] * 40)
    convert.attach(folder, calibration.fit(audit, 1e9, 0.9))
    assert answers(folder) == [(title(row), None) for row in ROWS]


def test_both_runtimes_give_nearly_the_same_signals(exported):
    fast, alone = (runtime.OnnxModel(exported, it).with_signals(REQUESTS) for it in (True, False))
    for name in ("evidence", "distance"):
        expected = pytest.approx([row[name] for row in alone], rel=0.1, abs=0.1)
        assert [row[name] for row in fast] == expected
    encoder = onnx.load(exported / runtime.ENCODER, load_external_data=False)
    assert "QuantizeLinear" in {node.op_type for node in encoder.graph.node}
    onnx.checker.check_model(exported / runtime.GRAPH)


def test_a_loud_channel_does_not_drown_the_others_in_either_runtime(tmp_path):
    generator, loudness = np.random.default_rng(0), np.array([300] + [1] * 95, np.float32)
    weights = {"w": (generator.normal(size=(96, 40)) / loudness[:, None]).astype(np.float32)}
    *samples, x = (generator.normal(size=(9, 64, 96)) * loudness).astype(np.float32)
    weights["b"] = generator.normal(size=40).astype(np.float32)
    expected, value = x @ weights["w"] + weights["b"], onnx.helper.make_tensor_value_info
    inputs = [value("pixels", 1, [1, 64, 96]), value("w", 1, [96, 40]), value("b", 1, [40])]
    make = onnx.helper.make_node
    nodes = [
        make("Flatten", ["pixels"], ["rows"], axis=2),
        make("MatMul", ["rows", "w"], ["product"]),
        make("Add", ["product", "b"], ["y"]),
    ]
    graph = onnx.helper.make_graph(nodes, "g", inputs, [value("y", 1, None)])
    opset = onnx.helper.make_opsetid("", convert.OPSET)
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)
    quantize_encoder(model, weights, samples)
    graphs.store_weights(model.graph, weights, tmp_path / runtime.WEIGHTS)
    onnx.save(model, path := tmp_path / runtime.ENCODER)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    fused = onnx.load(tmp_path / "fused.onnx", load_external_data=False).graph
    assert "MatMulIntegerToFloat" in {node.op_type for node in fused.node}  # and no float32 Gemm
    for [found] in (
        runtime.session(path).run(None, {"pixels": x[None]}),
        CompiledEncoder(openvino.Core().read_model(path), "float32")(x[None]),
    ):
        assert np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.03
