import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowlite.errors import InputError
from lowlite.tools.media.results.labels import Labels

NAMES = {0: "cat", 1: "tench, Tinca tinca", 2: "café"}


def names(text, classes):
    return Labels.parse(text.encode(), "labels.txt").names(classes)


@pytest.mark.parametrize(
    "text",
    [
        "cat\ntench, Tinca tinca\ncafé\n",
        "\ufeffcat\r\ntench, Tinca tinca\r\ncafé",
        "cat\rtench, Tinca tinca\rcafé\r",
        "\n  cat \n\n\t\ntench, Tinca tinca\ncafé\n\n\n",
        "0 cat\n1 tench, Tinca tinca\n2 café\n",
        "\ufeff0:cat\n1: tench, Tinca tinca\n2 : café\n",
        "2\tcafé\n0\tcat\n1\ttench, Tinca tinca\n",
        "0.0 cat\n1.0 tench,\xa0Tinca tinca\n\uff12 café\n",
        "1. cat\n2. tench, Tinca tinca\n3. café\n",
        "00 - cat\n01 - tench, Tinca tinca\n02 - café\n",
    ],
)
def test_lists_as_people_save_them(text):
    assert names(text, 3) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        'cat\r\n"tench, Tinca tinca"\r\ncafé\r\n',
        "cat\ntench, Tinca tinca\ncafé\n",
        '"0","cat"\n"1","tench,\nTinca tinca"\n"2","café"\n',
        '0,cat,\n,,\n1,"tench, Tinca tinca",\n2,café,\n,,\n',
        "0.0,cat\n1E+00,tench, Tinca tinca\n2,café\n",
        "0;cat\n1;tench, Tinca tinca\n2;café\n",
    ],
)
def test_lists_as_spreadsheets_save_them(text):
    assert Labels.parse(text.encode(), "Labels.CSV").names(3) == NAMES


@pytest.mark.parametrize(
    "lines", [["0", "1", "2"], ["30 km/h", "50 km/h", "70 km/h"], ["1 euro", "2 euro", "other"]]
)
def test_numbers_that_are_not_indices_stay_in_the_names(lines):
    assert names("\n".join(lines), 3) == dict(enumerate(lines))


@pytest.mark.parametrize("cell", ["index", "", "NaN", "#REF!", "0.5"])
def test_a_row_without_its_class_number_is_refused(cell):
    with pytest.raises(InputError, match=f"Row 1 of a.csv has '{cell}' for a class number"):
        Labels.parse(f"{cell},cat\n1,dog\n2,bird\n".encode(), "a.csv")


@pytest.mark.parametrize(
    ("text", "is_noted"), [("a,x\nb,y", True), ("0,a,x\n1,b,y", True), ("0,a,x\n1,b", False)]
)
def test_a_further_column_is_noted(caplog, text, is_noted):
    Labels.parse(text.encode(), "a.csv")
    assert ("several columns" in caplog.text) == is_noted


def test_a_numbered_list_may_skip_classes():
    assert names("0 person\n1 bicycle\n4 boat\n", 5) == {0: "person", 1: "bicycle", 4: "boat"}


@pytest.mark.parametrize("text", ["", "a\nb\n", "a\n\nb\n", "0 a\n1 b\n", "a\nb\nc\nd\n"])
def test_a_list_for_other_classes_gives_no_names(text):
    assert names(text, 3) is None


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_other_encodings_are_refused_by_line(encoding, line):
    with pytest.raises(InputError, match=f"Line {line} of labels.txt is not UTF-8"):
        Labels.parse("cat\ncafé\n".encode(encoding), "labels.txt")


@given(
    st.lists(st.from_regex(r"[a-z]([a-z0-9 ,]*[a-z])?", fullmatch=True), min_size=1, max_size=12),
    st.sampled_from(["{name}", "{index} {name}", "{index},{name}", "  {index}:\t{name} "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.integers(0, 1),
)
def test_layout_never_changes_the_names(words, layout, ending, first):
    lines = [layout.format(index=index, name=name) for index, name in enumerate(words, first)]
    assert names(ending.join(lines), len(words)) == dict(enumerate(words))


def yaml_names(text, classes):
    return Labels.parse(text.encode(), "data.YAML").names(classes)


@pytest.mark.parametrize(
    "text",
    [
        "path: ../data  # root\nnames:\n  0: cat\n  2: café\n  1: tench, Tinca tinca\n",
        "\ufeffnc: 3\r\nnames: ['cat', 'tench, Tinca tinca', café]\r\n",
        "---\nnames:\n- cat\n- tench,\n  Tinca tinca\n- café\ndownload: |\n  names: [a]\n",
        'names: {"1": cat, "2": "tench, Tinca tinca", "3": "caf\\xe9"}',
    ],
)
def test_a_datasets_yaml(text):
    assert (yaml_names(text, 3), yaml_names(text, 2)) == (NAMES, None)


@pytest.mark.parametrize("words", [["no", "on", "null", "010", "1.10"], ["1 euro", "2 euro"]])
def test_names_in_yaml_stay_as_they_are_typed(words):
    assert yaml_names(f"names: [{', '.join(words)}]", len(words)) == dict(enumerate(words))


def test_yaml_may_skip_classes():
    assert [yaml_names("names: {0: a, 2: c}", n) for n in (2, 3)] == [None, {0: "a", 2: "c"}]


def test_a_tag_in_yaml_is_not_run(tmp_path):
    assert yaml_names("a: !!python/object/apply:os.mkdir [made]\nnames: [cat]", 1) == {0: "cat"}
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one entry `names`"),
        ("names: coco.names", "one entry `names`"),
        ("names: [a]\nnames: [b]", "one entry `names`"),
        ("names:\n  0: a\n  0: b", "Line 3 .* class 0 a second time"),
        ("names:\n  cat: 0", "Line 2 .* 'cat' for a class number"),
        ("names: {99999999999: a}", "for a class number"),
        ("names: &a [*a]", "a list or a mapping"),
        ("names:\n\t0: a", "Line 2 of data.YAML is not valid YAML"),
        ("names: [\0]", "not valid YAML"),
        pytest.param("names: " + "[" * 600, "not valid YAML", id="deep"),
    ],
)
def test_yaml_without_names_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        yaml_names(text, 1)
