import json

import numpy as np
import pytest
from detectors import raw_detector
from hypothesis import given, settings
from hypothesis import strategies as st

import lowlite
from lowlite.detection import attach

ANCHORS = [[0.5, 0.25, 0.125, 1.5], [0.75, 0.5, 0.25, 0.5]]


def anchors_of(source, count=2, head="ssd", size=(64, 96)):
    model = raw_detector((1, count, 4), (1, count, 1), size=size)
    return attach(model, head, anchors=source).graphs[0].operators[-1].inputs[2].data


@pytest.mark.parametrize(
    "text",
    [
        "0.5,0.25,0.125,1.5\n0.75,0.5,0.25,0.5",
        "\ufeffy,x,h,w\r\n0.5,0.25,0.125,1.5\r\n\r\n0.75,0.5,0.25,0.5\r\n,,,\r\n",
        "Y;X;Height;Width\n0,5;0,25;0,125;1,5\n0,75;0,5;0,25;0,5\n",
        'Anchors, final\n\n"y"\t"x"\t"h"\t"w"\n0.5\t0.25\t0.125\t1.5\n0.75\t0.5\t0.25\t0.5\n',
        '"0,5","0,25","0,125","1,5"\n"0,75","0,5","0,25","0,5"\n',
        "# x y w h\n2.5e-01  5.0e-01 1.5 0.125\n0.5 0.75 0.5 0.25\n",
        ",x_center,y_center,w,h\n0,0.25,0.5,1.5,0.125\n1,0.5,0.75,0.5,0.25\n",
        "0,1,2,3\n0.5,0.25,0.125,1.5\n0.75,0.5,0.25,0.5\n",
        "w,1.5,0.5\nh,0.125,0.25\nx_center,0.25,0.5\ny_center,0.5,0.75\n",
        "xmin,ymin,xmax,ymax\n-0.5,0.4375,1,0.5625\n0.25,0.625,0.75,0.875\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (path := tmp_path / "anchors.csv").write_bytes(text.encode())
    assert anchors_of(path).tolist() == ANCHORS


LONG = np.arange(1, 25).reshape(4, 6) / 32


@pytest.mark.parametrize(
    ("above", "starts", "mark"),
    [
        ("", [""] * 4, ","),
        ("# four rows\n", [""] * 4, " "),
        ("My anchors;;\n\n", [";"] * 4, ";"),
        ("0,1,2,3,4,5\n", [""] * 4, ","),
        (",0,1,2,3,4,5\n", ["0,", "1,", "2,", "3,"], ","),
        ("", ["y\t", "x\t", "height\t", "width\t"], "\t"),
    ],
)
def test_four_long_rows(tmp_path, above, starts, mark):
    lines = [start + mark.join(map(str, row)) for start, row in zip(starts, LONG, strict=True)]
    (path := tmp_path / "anchors.csv").write_text(above + "\n".join(lines))
    assert anchors_of(path, 6).tolist() == anchors_of(LONG, 6).tolist() == LONG.T.tolist()


def test_columns_without_names_are_in_the_order_of_the_head(tmp_path):
    np.save(path := tmp_path / "anchors.npy", np.array([ANCHORS])[..., [1, 0, 3, 2]])
    assert anchors_of(path, head="mediapipe").tolist() == ANCHORS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "2 boxes.* 0 anchors"),
        ("a.csv", b"1,1,1,1\n\n1,1,1\n", "Line 3 .* 4 values, not 3"),
        ("a.csv", b"1,1,1,1\n#DIV/0!,1,1,1\n", "Line 2 .* '#DIV/0!'"),
        ("a.csv", b"a,b,c,d\n1,1,1,1\n1,1,1,1\n", "Line 1 .* 'a' in place of a number"),
        ("a.csv", b"y,x,h,w\n1,1,1,1\n1,,1,1\n", "Line 3 .* '' in place of a number"),
        ("a.csv", b"1,1,1,1\n1,1,-1,1\n", "Anchor 2 .* h = -1"),
        ("a.csv", b"1,1,1,1\nnan,1,1,1\n", "Anchor 2 .* y = nan"),
        ("a.csv", "y,x,h,w".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"1,1,1,1,1\n1,1,,1,1\n1,1,1,1,1\n1,1,1,1,1", "Line 2 .* '' in place of"),
        ("a.csv", b"1,1,1,1,1\n1,1,1,1,1\n1,1,1,1\n1,1,1,1,1", "Line 3 .* 5 values, not 4"),
        ("a.npy", b"1,1,1,1", "not a plain array"),
        ("a.json", b"[[1, 2, 3]]", r"shape \[1, 3\]"),
        ("a.json", b"{", "Cannot read"),
        ("a.json", b'{"stride": [8]}', "'stride' does not belong"),
        ("a.json", b'{"strides": [0]}', "strides must be a list"),
        ("a.json", b'{"min_scale": "0.2"}', "min_scale must be a number"),
    ],
)
def test_bad_files(tmp_path, name, content, message):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(lowlite.Error, match=message) as caught:
        anchors_of(path)
    assert name in str(caught.value)


@settings(max_examples=60)
@given(st.text('01.,;-e"# \t\r\nyxhw\0', max_size=40))
def test_any_text_gives_anchors_or_a_message(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(text.encode())
    try:
        assert anchors_of(path, count=1).shape == (1, 4)
    except lowlite.Error as error:
        assert "any.csv" in str(error)


def test_ssd_mobilenet():
    anchors, root = anchors_of(None, 1917, size=(300, 300)), 2**0.5
    want = {
        0: (0.5 / 19, 0.5 / 19, 0.1, 0.1),
        4: (0.5 / 19, 1.5 / 19, 0.2 / root, 0.2 * root),
        1083: (0.05, 0.05, 0.35, 0.35),
        1916: (0.5, 0.5, 0.95**0.5, 0.95**0.5),
    }
    np.testing.assert_allclose(anchors[list(want)], list(want.values()), rtol=1e-6)


def test_feature_pyramid():
    anchors, root = anchors_of(None, 12804, size=(320, 320)), 2**0.5
    want = {
        1: (0.0125, 0.0125, 0.1 * root, 0.1 * root),
        8: (0.0125, 0.0375, 0.1 / root, 0.1 * root),
        12756: (0, 0.4, 1.6, 1.6),  # 128 does not divide 320
    }
    np.testing.assert_allclose(anchors[list(want)], list(want.values()), rtol=1e-6)


@pytest.mark.parametrize(("side", "count"), [(128, 896), (256, 896), (192, 2304), (224, 2254)])
def test_mediapipe_anchors_cover_the_image_evenly(side, count):
    anchors = anchors_of(None, count, "mediapipe", (side, side))
    np.testing.assert_allclose(anchors.mean(0, np.float64), [0.5, 0.5, 1, 1], rtol=1e-6)


def test_own_settings(tmp_path):
    own = {"strides": [64], "min_scale": 0.2, "max_scale": 0.4, "aspect_ratios": [4]}
    own |= {"interpolated_scale_aspect_ratio": 0, "anchor_offset_x": 0}
    (path := tmp_path / "anchors.json").write_text(json.dumps(own))
    for source in own, path:
        np.testing.assert_allclose(anchors_of(source), [[0.5, x, 0.15, 0.6] for x in (0, 0.5)])
