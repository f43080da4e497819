"""The commands that rewrite old files."""


def test_net_text(cortado):
    cortado.write("old.prototxt", 'input: "x" input_shape { dim: 2 } layers { name: "r" type: RELU bottom: "x" }')
    cortado.ok("upgrade_net_proto_text", "old.prototxt", "new.prototxt")
    text = (cortado.folder / "new.prototxt").read_text()
    assert text.index('type: "Input"') < text.index('type: "ReLU"')
    assert "layers" not in text
    assert "source_map" not in text


def test_solver_text_may_replace_its_input(cortado):
    solver = cortado.write("solver.prototxt", "solver_type: NESTEROV")
    cortado.ok("upgrade_solver_proto_text", solver, solver)
    assert solver.read_text() == 'type: "Nesterov"\n'


def test_net_binary(cortado):
    cortado.write("old.caffemodel", b"\x12\x05\x22\x01r\x28\x12")  # layers { name: "r" type: RELU }
    cortado.ok("upgrade_net_proto_binary", "old.caffemodel", "new.caffemodel")
    assert (cortado.folder / "new.caffemodel").read_bytes() == b"\xa2\x06\x09\x0a\x01r\x12\x04ReLU"


def test_a_refusal_leaves_the_output_alone(cortado):
    cortado.write("solver.prototxt", "larc: true")
    output = cortado.write("out.prototxt", "earlier")
    cortado.refused("upgrade_solver_proto_text", "solver.prototxt", output, saying=["larc", "NVCaffe"])
    assert output.read_text() == "earlier"
