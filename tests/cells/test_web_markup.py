"""An object's HTML beside that of others. What a browser makes of it is in `tests/liveview`."""

import re

import pytest

from cells.web.markup import contain


@pytest.mark.parametrize(
    "html",
    [
        "<ul><li>a<li>b</ul><p>1 < 2 &amp; <br/></br>",
        "<P TITLE='a>b' data-x=\"</p>\" hidden>x</p><img src=a/>",
        "<script>if (a<b) write('</div>')</script><style>a>b{}</style><!-- </div> --><!-->",
        '<svg><g><path d="M0"/><foo/></g></svg><circle r="1"/>',
    ],
)
def test_sound_markup_comes_out_as_it_went_in(html):
    assert contain([html], "id", []) == [html]


@pytest.mark.parametrize(
    ("parts", "contained"),
    [
        (["<div><b>a", "b"], ["<div><b>a", "b</b></div>"]),
        (["a</div><i><b>b</i>"], ["a<i><b>b</b></i>"]),
        (["<!-- a"], ["<!-- a-->"]),
        (['<i title="a>'], ["&lt;i title=&quot;a&gt;"]),
    ],
)
def test_it_closes_what_it_opens_and_nothing_else(parts, contained):
    assert contain(parts, "id", []) == contained


def test_the_outer_elements_of_an_object_with_a_field_in_it_name_that_object():
    def marks(html):
        return re.findall(r'<(\w+)[^>]* data-phx-id="(\w+)-', html)

    [field] = contain(["<label><input></label><input value=>"], "a", [])
    (_, first), (_, second) = marks(field)
    assert first == second and 'value="" data-phx-id' in field
    [(tag, other)] = marks("".join(contain(["<div><p>", "</p></div>"], "b", [field])))
    assert tag == "div" and other != first
