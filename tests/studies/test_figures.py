"""Drawing a panel."""

from xml.etree import ElementTree

from studies.report.figures import draw
from studies.runs.findings import Lines, Series


def test_notes_on_close_points_go_on_the_side_away_from_the_other_series():
    lines = [
        Series(name="a", x=[1, 2], y=[60, 71.6], notes={1: "upper"}),
        Series(name="b", x=[1, 2], y=[60, 71.5], notes={1: "lower"}),
    ]
    drawing = ElementTree.fromstring(draw(Lines(x_label="x", y_label="y", series=lines)))
    from_the_top = {text.text: float(text.get("y", 0)) for text in drawing.findall(".//{*}text")}
    assert from_the_top["lower"] - from_the_top["upper"] > 20


def test_a_note_in_a_dip_goes_below_it_and_away_from_the_higher_neighbour():
    line = Series(name="a", x=[1, 2, 3, 4], y=[70, 81, 82, 81], notes={1: "rising", 3: "fallen"})
    drawing = ElementTree.fromstring(draw(Lines(x_label="x", y_label="y", series=[line])))
    from_the_top = {text.text: float(text.get("y", 0)) for text in drawing.findall(".//{*}text")}
    assert from_the_top["fallen"] - from_the_top["rising"] > 20
