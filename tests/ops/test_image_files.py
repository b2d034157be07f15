import graphdef as gd

from support import reference
from support.op_cases import add_case, case, each, ints

CASES = [
    *(case(op, b"", channels=channels) for op in ("DecodeJpeg", "DecodePng", "DecodeBmp") for channels in (0, 3)),
    case("DecodeGif", b""),
    *(case("DecodeImage", b"", channels=c, expand_animations=expand) for c in (0, 3) for expand in (True, False)),
    *(case(op, ints(4, 4, 3, dtype="uint8", low=0)) for op in ("EncodeJpeg", "EncodePng")),
    case("EncodePng", ints(2, 4, 4, 3, dtype="uint8", low=0)),
]


@each(CASES)
def test_shape_is_tensorflows(case):
    graph = gd.Graph()
    tensor = add_case(graph, case, "shapes")[0].output()
    assert gd.infer_shapes(graph)[tensor] == gd.Shape(reference.imported(graph).get_tensor_by_name(tensor.name).shape)
